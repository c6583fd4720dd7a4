"""Turns a commit's rows into MongoDB's operations."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, assert_never

from bson import MaxKey, MinKey
from pymongo.operations import DeleteMany, DeleteOne, InsertOne, ReplaceOne, UpdateOne

from tenuto.store import protocol as p
from tenuto.store.mongodb import records

Operation = InsertOne[Any] | ReplaceOne[Any] | UpdateOne | DeleteOne | DeleteMany


def starting(last: str, after: object = MinKey(), **first: str) -> dict[str, Any]:
    """Matches each `_id` that has these first fields, and then one named `last`."""
    return {"_id": {"$gt": {**first, last: after}, "$lt": {**first, last: MaxKey()}}}


class _Listed:
    """All that a commit does to one listing."""

    def __init__(self) -> None:
        self.fields: dict[str, Any] = {}
        self.attributes: dict[tuple[str, str, int], records.Attribute] = {}
        self.cleared = False

    def add(self, row: p.PutAttribute) -> None:
        _, name, value, domain_id, start_time = row
        empty = records.Attribute(domain_id=domain_id, name=name, values=[], start_time=start_time)
        attribute = self.attributes.setdefault((domain_id, name, start_time), empty)
        attribute["values"].append(int(value) if isinstance(value, bool) else value)

    def update(self) -> dict[str, Any]:
        update: dict[str, Any] = {"$set": self.fields}
        if attributes := list(self.attributes.values()):
            if self.cleared:
                self.fields["attributes"] = attributes
            else:
                update["$push"] = {"attributes": {"$each": attributes}}
        elif self.cleared:
            update["$unset"] = {"attributes": ""}
        return update


class Operations:
    """By collection. Those of one collection are to be run in order."""

    def __init__(self, database: str, writes: Iterable[p.Write]) -> None:
        self.of = defaultdict[str, list[Operation]](list)
        self._database = database
        self._listed = defaultdict[str, _Listed](_Listed)
        self._deleted: list[str] = []
        for write in writes:
            self._take(write)
        for run_id, listed in self._listed.items():
            is_new = "domain_id" in listed.fields or bool(listed.attributes)
            self._add("listings", UpdateOne, {"_id": run_id}, listed.update(), is_new)
        if self._deleted:
            among = {"$in": self._deleted}
            self._add("runs", DeleteMany, {"_id": among})
            self._add("listings", DeleteMany, {"_id": among})
            self._add("requests", DeleteMany, {"run_id": among})
            for run_id in self._deleted:
                self._add("parts", DeleteMany, starting("key", run_id=run_id))

    def _add(self, name: str, kind: Callable[..., Operation], *arguments: Any) -> None:
        self.of[name].append(kind(*arguments, namespace=f"{self._database}.{name}"))

    def _put(self, name: str, document: Any) -> None:
        self._add(name, ReplaceOne, {"_id": document["_id"]}, document, True)

    def _take(self, write: p.Write) -> None:
        match write:
            case p.Chunk(branch, first_id, last_id, data):
                at = records.ChunkKey(branch=branch, last_id=last_id)
                self._add("history", InsertOne, records.Chunk(_id=at, first_id=first_id, data=data))
            case p.UpdateRun(run_id, data):
                self._add("runs", UpdateOne, {"_id": run_id}, {"$set": {"data": data}})
            case p.PutRun():
                self._put("runs", {"_id": write.run_id, **_after_id(write)})
            case p.PutWorkflow(domain_id, workflow_id, data):
                id = records.WorkflowKey(domain_id=domain_id, workflow_id=workflow_id)
                self._put("workflows", records.Workflow(_id=id, data=data))
            case p.DeleteWorkflow():
                self._add("workflows", DeleteOne, {"_id": write._asdict()})
            case p.PutRequest(domain_id, workflow_id, key, run_id):
                asked = records.RequestKey(domain_id=domain_id, workflow_id=workflow_id, key=key)
                self._put("requests", records.Request(_id=asked, run_id=run_id))
            case p.PutPart(run_id, key, data):
                self._put("parts", records.Part(_id={"run_id": run_id, "key": key}, data=data))
            case p.DeletePart():
                self._add("parts", DeleteOne, {"_id": write._asdict()})
            case p.Queued(queue, position, run_id):
                place = records.QueuedKey(queue=queue, position=position, run_id=run_id)
                self._add("backlog", InsertOne, {"_id": place, **_after_id(write, 3)})
            case p.Dequeue():
                self._add("backlog", DeleteOne, {"_id": write._asdict()})
            case p.Listing():
                derived = {"is_cron": write.is_cron, "clusters": write.clusters}
                self._listed[write.run_id].fields |= _after_id(write) | derived
            case p.UpdateListing():
                self._listed[write.run_id].fields |= _after_id(write)
            case p.ClearAttributes(run_id):
                self._listed[run_id].cleared = True
            case p.PutAttribute():
                self._listed[write.run_id].add(write)
            case p.DeleteRun(run_id):
                self._deleted.append(run_id)
            case p.DeleteBranch(branch):
                self._put("dead_branches", records.DeadBranch(_id=branch))
            case p.BlobUse():
                use = records.BlobUse(_id=records.use_key(write), data=write.data)
                self._add("blob_uses", InsertOne, use)
            case _:
                assert_never(write)


def _after_id(row: p.Write, width: int = 1) -> dict[str, Any]:
    return dict(zip(row._fields[width:], row[width:], strict=True))
