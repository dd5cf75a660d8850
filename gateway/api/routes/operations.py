"""The calls that `sdk/operations.py` declares."""

import inspect
from collections.abc import Awaitable, Callable
from inspect import Parameter
from typing import Any

import msgspec

from gateway.api.bodies import Done
from gateway.api.router import TENANT_PATH, ApiRouter
from gateway.sdk.operations import OPERATIONS, Operation
from gateway.sdk.tenant import Tenant

router = ApiRouter(TENANT_PATH)


def _function(operation: Operation, verb: str, path: str) -> Callable[..., Awaitable[object]]:
    """A function with the signature that a route's would have if it were written out."""
    name, signature = operation.name or operation.method.__name__, operation.signature(as_text=verb == "GET")
    title, answer = name.title().replace("_", ""), signature.return_annotation or Done
    if operation.answer:
        answer = msgspec.defstruct(f"{title}Answer", [(operation.answer, answer)])
    parameters = [each for each in signature.parameters.values() if f"{{{each.name}}}" not in path]
    if parameters and verb != "GET":
        body = msgspec.defstruct(f"{title}Request", map(_field, parameters), kw_only=True, forbid_unknown_fields=True)
        parameters = [Parameter("body", Parameter.KEYWORD_ONLY, annotation=body)]

    async def call(tenant: Tenant, body: msgspec.Struct | None = None, **arguments: object) -> object:
        result = await operation.method(tenant, **arguments, **(msgspec.structs.asdict(body) if body else {}))
        return {operation.answer: result} if operation.answer else Done() if result is None else result

    call.__name__, call.__doc__ = name, operation.method.__doc__
    call.__annotations__ = {each.name: each.annotation for each in parameters} | {"return": answer}
    vars(call)["__signature__"] = inspect.Signature(parameters)
    return call


def _field(parameter: Parameter) -> tuple[str, Any, object]:
    kind = msgspec.Raw if parameter.annotation is object else parameter.annotation  # data is forwarded as it came
    return parameter.name, kind, msgspec.NODEFAULT if parameter.default is Parameter.empty else parameter.default


for _operation in OPERATIONS:
    if _operation.http:
        _verb, _path = _operation.http.split()
        router.route(_verb, _path, bulk=_operation.bulk, tag=_operation.topic)(_function(_operation, _verb, _path))
