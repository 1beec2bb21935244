"""The Faust worker, which consumes turns from Kafka and publishes events to Kafka."""
