"""The DRAPlugin service: one answer for each claim of a batch."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import grpc

from nicbus.base import context
from nicbus.bus.messages import Ref, Refused
from nicbus.kube.claims import Claim
from nicbus.kube.names import checked
from nicbus_plugin import call_metrics
from nicbus_plugin.containers import cdi
from nicbus_plugin.lifecycle.needs import grants
from nicbus_plugin.pb import dra_pb2 as dra

log = logging.getLogger(__name__)

R = TypeVar("R", dra.NodePrepareResourceResponse, dra.NodeUnprepareResourceResponse)
Caller = grpc.aio.ServicerContext[Any, Any]

VERSIONS = ("v1", "v1beta1")
KUBELET_TIMEOUT_S = 45.0
MARGIN_S = 2.0


def _budget_s(caller: Caller) -> float:
    """The kubelet shows the driver's error only if it comes in time."""
    left_s = caller.time_remaining() or KUBELET_TIMEOUT_S
    return left_s - min(MARGIN_S, left_s / 4)


async def _answer(claim: dra.Claim, work: Callable[[Ref], Awaitable[R]], response: type[R]) -> R:
    try:
        ref = Ref(namespace=claim.namespace, name=claim.name, uid=checked(claim.uid))
        with context.about(claim=ref):
            return await work(ref)
    except Refused as refusal:
        return response(error=refusal.message.encode(errors="replace").decode())
    except Exception as error:
        log.exception("the work on claim %s/%s failed", claim.namespace, claim.name)
        return response(error=f"nicbus's plugin failed with {error!r}: see its log")


async def _answer_all(
    method: str,
    claims: Sequence[dra.Claim],
    caller: Caller,
    response: type[R],
    *stages: Callable[[Ref], Awaitable[R]],
) -> dict[str, R]:
    """A stage begins once all the claims have passed the one before."""
    with call_metrics.kubelet_call(method) as outcome, context.request(_budget_s(caller)):
        for work in stages:
            answers = await asyncio.gather(*(_answer(claim, work, response) for claim in claims))
            if has_failed := any(answer.error for answer in answers):
                break
        outcome.status = "failed" if has_failed else "success"
    return {claim.uid: answer for claim, answer in zip(claims, answers, strict=True)}


class DraPlugin:
    def __init__(
        self,
        prepare: Callable[[Ref], Awaitable[Claim]],
        unprepare: Callable[[Ref], Awaitable[None]],
        confirm_unprepared: Callable[[Ref], Awaitable[None]],
    ) -> None:
        self._prepare_claim, self._unprepare_claim = prepare, unprepare
        self._confirm_unprepared = confirm_unprepared

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "NodePrepareResources": grpc.unary_unary_rpc_method_handler(
                self._prepare_all,
                dra.NodePrepareResourcesRequest.FromString,
                dra.NodePrepareResourcesResponse.SerializeToString,
            ),
            "NodeUnprepareResources": grpc.unary_unary_rpc_method_handler(
                self._unprepare_all,
                dra.NodeUnprepareResourcesRequest.FromString,
                dra.NodeUnprepareResourcesResponse.SerializeToString,
            ),
        }
        services = (f"k8s.io.kubelet.pkg.apis.dra.{version}.DRAPlugin" for version in VERSIONS)
        return [grpc.method_handlers_generic_handler(name, methods) for name in services]

    async def _prepare_all(
        self, request: dra.NodePrepareResourcesRequest, caller: Caller
    ) -> dra.NodePrepareResourcesResponse:
        method, response = "PrepareResourceClaims", dra.NodePrepareResourceResponse
        answers = await _answer_all(method, request.claims, caller, response, self._prepare)
        return dra.NodePrepareResourcesResponse(claims=answers)

    async def _unprepare_all(
        self, request: dra.NodeUnprepareResourcesRequest, caller: Caller
    ) -> dra.NodeUnprepareResourcesResponse:
        method, response = "UnprepareResourceClaims", dra.NodeUnprepareResourceResponse
        stages = self._unprepare, self._confirm
        answers = await _answer_all(method, request.claims, caller, response, *stages)
        return dra.NodeUnprepareResourcesResponse(claims=answers)

    async def _prepare(self, ref: Ref) -> dra.NodePrepareResourceResponse:
        claim = await self._prepare_claim(ref)
        log.debug("prepared")
        ids = cdi.ids(ref.uid, grants(claim.to_attach()))
        return dra.NodePrepareResourceResponse(
            devices=[
                dra.Device(
                    request_names=[grant.request.partition("/")[0]],
                    pool_name=grant.pool,
                    device_name=grant.device,
                    cdi_device_ids=[ids[grant]] if grant in ids else [],
                    share_id=grant.share_id or None,
                )
                for grant in grants(claim.results())
            ]
        )

    async def _unprepare(self, ref: Ref) -> dra.NodeUnprepareResourceResponse:
        await self._unprepare_claim(ref)
        return dra.NodeUnprepareResourceResponse()

    async def _confirm(self, ref: Ref) -> dra.NodeUnprepareResourceResponse:
        await self._confirm_unprepared(ref)
        log.debug("unprepared")
        return dra.NodeUnprepareResourceResponse()
