"""Short spellings of Cadence's decisions and values. Times are seconds."""

from tenuto.env import SECOND
from tenuto.wire import pb
from tenuto.wire.values import duration


def seconds(count):
    return None if count is None else duration(round(count * SECOND))


def data(value):
    return pb.Payload(data=value)


def policy(initial=1, factor=2, attempts=3, expiration=None, maximum=None, final=()):
    return pb.RetryPolicy(
        initial_interval=seconds(initial),
        backoff_coefficient=factor,
        maximum_attempts=attempts,
        maximum_interval=seconds(maximum),
        expiration_interval=seconds(expiration),
        non_retryable_error_reasons=final,
    )


def activity(id="a", whole=100, wait=None, work=None, heartbeat=None, **fields):
    return pb.Decision(
        schedule_activity_task_decision_attributes={
            "activity_id": id,
            "activity_type": {"name": "Work"},
            "schedule_to_close_timeout": seconds(whole),
            "schedule_to_start_timeout": seconds(wait),
            "start_to_close_timeout": seconds(work),
            "heartbeat_timeout": seconds(heartbeat),
        }
        | fields
    )


def cancel_activity(id="a"):
    return pb.Decision(request_cancel_activity_task_decision_attributes={"activity_id": id})


def timer(after, id="t"):
    fields = {"timer_id": id, "start_to_fire_timeout": seconds(after)}
    return pb.Decision(start_timer_decision_attributes=fields)


def cancel_timer(id="t"):
    return pb.Decision(cancel_timer_decision_attributes={"timer_id": id})


def marker(name="m", **fields):
    return pb.Decision(record_marker_decision_attributes={"marker_name": name, **fields})


def upsert(**values):
    fields = {"indexed_fields": {key: data(value) for key, value in values.items()}}
    return pb.Decision(
        upsert_workflow_search_attributes_decision_attributes={"search_attributes": fields}
    )


def child(id="child", **fields):
    defaults = {
        "workflow_id": id,
        "workflow_type": {"name": "Child"},
        "task_list": {"name": "kids"},
    }
    return pb.Decision(start_child_workflow_execution_decision_attributes=defaults | fields)


def signal(id, name="s", **fields):
    fields |= {"workflow_execution": {"workflow_id": id}, "signal_name": name}
    return pb.Decision(signal_external_workflow_execution_decision_attributes=fields)


def cancel_other(id, **fields):
    fields |= {"workflow_execution": {"workflow_id": id}}
    return pb.Decision(request_cancel_external_workflow_execution_decision_attributes=fields)


def complete(result=b"done"):
    return pb.Decision(complete_workflow_execution_decision_attributes={"result": data(result)})


def fail(reason="boom", details=b""):
    failure = pb.Failure(reason=reason, details=details)
    return pb.Decision(fail_workflow_execution_decision_attributes={"failure": failure})


def cancel():
    return pb.Decision(cancel_workflow_execution_decision_attributes={})


def continue_as_new(**fields):
    return pb.Decision(continue_as_new_workflow_execution_decision_attributes=fields)
