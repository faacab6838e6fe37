"""The Faust layer: thin shells that hand messages to the job handlers."""
