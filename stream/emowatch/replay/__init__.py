"""`emowatch replay`: publishes the records of files, or of dead letters, to Kafka."""
