"""What a supervisor and its workers share: messages, memory and signals."""
