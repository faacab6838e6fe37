# A first trial: streamapp with PostgreSQL, Kafka, SFTP and S3. See docs/deployment.md.
# The password is no secret, so every port is open to this machine alone.
name: streamapp

x-password: &password ${TRIAL_PASSWORD:-streamapp-trial}

x-streamapp: &streamapp
  build: .
  init: true
  read_only: true
  cap_drop: [ALL]

services:
  streamapp:
    <<: *streamapp
    command: [serve, --workers, "2"]
    restart: on-failure
    stop_grace_period: 20s
    ports: ["127.0.0.1:6066:6066"]
    environment:
      PGPASSWORD: *password
      STREAMAPP_CONNECTIONS__BANK__PASSWORD: *password
      STREAMAPP_CONNECTIONS__CORE__SECRET_ACCESS_KEY: *password
      STREAMAPP_WEB__USERS__ADMIN__PASSWORD: *password
    volumes:
      - ./examples/compose/streamapp.toml:/app/streamapp.toml:ro
      - spool:/spool
      - sftp:/sftp:ro  # for the server's public key
    depends_on:
      postgres: {condition: service_healthy}
      kafka: {condition: service_started}
      sftp: {condition: service_healthy}
      s3: {condition: service_started}

  sftp:
    <<: *streamapp
    entrypoint: [python, /app/sftp_server.py, /spool, 0.0.0.0, "2222"]
    ports: ["127.0.0.1:2222:2222"]
    environment:
      PASSWORD: *password
    volumes:
      - ./examples/compose/sftp_server.py:/app/sftp_server.py:ro
      - sftp:/spool
    healthcheck:
      test: [CMD, test, -f, /spool/known_hosts]
      interval: 2s
      retries: 30

  postgres:
    image: postgres:17.6-bookworm
    environment:
      POSTGRES_USER: streamapp
      POSTGRES_PASSWORD: *password
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, streamapp]
      interval: 2s
      retries: 30

  kafka:
    image: apache/kafka:4.1.1
    entrypoint: [sh, /config/start-kafka.sh]
    networks:
      default:
        aliases: [kafka.streamapp.svc]  # the name that it advertises
    volumes:
      - ./k8s/overlays/self-contained:/config:ro
      - kafka:/var/lib/kafka/data

  s3:
    image: chrislusf/seaweedfs:4.18
    entrypoint: >-
      weed server -dir=/data -ip=127.0.0.1 -master.peers=none -master.volumeSizeLimitMB=1024 -volume.max=100
      -s3 -s3.ip.bind=0.0.0.0 -s3.port=8333 -s3.port.iceberg=0
    ports: ["127.0.0.1:8333:8333"]
    environment:
      AWS_ACCESS_KEY_ID: streamapp
      AWS_SECRET_ACCESS_KEY: *password
    volumes:
      - s3:/data

volumes:
  spool:
  sftp:
  postgres:
  kafka:
  s3:
