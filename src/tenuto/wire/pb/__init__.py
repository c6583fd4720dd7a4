"""The messages of Cadence's API, under one name.

Names, numbers and types are Cadence's, and a test holds them to those of its Python client. That
client is no dependency, because pip refuses to install it on any Python after 3.13.
"""

# ruff: noqa: F403

from tenuto.wire.pb.common import *
from tenuto.wire.pb.decisions import *
from tenuto.wire.pb.domain_api import *
from tenuto.wire.pb.domains import *
from tenuto.wire.pb.events import *
from tenuto.wire.pb.filters import *
from tenuto.wire.pb.meta_api import *
from tenuto.wire.pb.queries import *
from tenuto.wire.pb.refusals import *
from tenuto.wire.pb.runs import *
from tenuto.wire.pb.schedule_api import *
from tenuto.wire.pb.schedules import *
from tenuto.wire.pb.task_lists import *
from tenuto.wire.pb.visibility_api import *
from tenuto.wire.pb.worker_api import *
from tenuto.wire.pb.workflow_api import *

PACKAGE = "uber.cadence.api.v1"  # In the paths of calls, and in the types of error details.
