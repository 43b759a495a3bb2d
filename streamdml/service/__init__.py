"""The ranking service: its routes, and how the events that it takes become durable."""
