# The image's own script writes beside the program, which a read-only root forbids.
set -e
java -cp '/opt/kafka/libs/*' kafka.tools.StorageTool format --ignore-formatted \
    --cluster-id c3RyZWFtYXBwLWthZmthMQ --config /config/kafka.properties
exec java -Xmx512m -XX:+ExitOnOutOfMemoryError -Dlog4j2.level=WARN -cp '/opt/kafka/libs/*' \
    kafka.Kafka /config/kafka.properties
