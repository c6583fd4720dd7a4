"""Cadence's generated messages, `uber.cadence.api.v1`, under one name."""

# ruff: noqa: F403
# Each generated module has its own DESCRIPTOR, which mypy sees as a redefinition.
# mypy: disable-error-code="assignment,no-redef"

from cadence.api.v1.common_pb2 import *
from cadence.api.v1.decision_pb2 import *
from cadence.api.v1.domain_pb2 import *
from cadence.api.v1.error_pb2 import *
from cadence.api.v1.history_pb2 import *
from cadence.api.v1.query_pb2 import *
from cadence.api.v1.schedule_pb2 import *
from cadence.api.v1.service_domain_pb2 import *
from cadence.api.v1.service_meta_pb2 import *
from cadence.api.v1.service_schedule_pb2 import *
from cadence.api.v1.service_visibility_pb2 import *
from cadence.api.v1.service_worker_pb2 import *
from cadence.api.v1.service_workflow_pb2 import *
from cadence.api.v1.tasklist_pb2 import *
from cadence.api.v1.visibility_pb2 import *
from cadence.api.v1.workflow_pb2 import *
