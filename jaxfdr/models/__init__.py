"""What is simulated: y = mean + sigma * noise."""
