"""Sample conversations, and the simulator that submits them to the demo dashboard."""
