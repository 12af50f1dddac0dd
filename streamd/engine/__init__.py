"""The task, and what every kind of pipeline shares. Nothing here touches a socket, a clock or an event loop."""
