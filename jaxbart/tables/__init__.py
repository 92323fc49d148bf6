"""Host code that reads tables, and the arguments that go with their rows."""
