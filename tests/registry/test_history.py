from mastos.registry.history import Event, succession
from mastos.tasks.looks import now


def test_rollbacks_walk_back_through_a_model_that_was_promoted_twice():
    events = [Event(now(), "test", "promote", "promoted", version) for version in "1232"]
    for expected in ("123", "12", "1"):
        events.append(Event(now(), "test", "rollback", "rolled back", succession(events)[-2]))
        assert succession(events) == list(expected)
