"""The planner, and the messages for its codes."""
