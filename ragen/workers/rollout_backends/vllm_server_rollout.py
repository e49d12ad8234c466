"""The `vllm_server` backend: vLLM servers that the user has started."""

import ipaddress
import os
import socket
from urllib.parse import urlsplit

from ragen.engine.vllm.arrival import Sums
from ragen.engine.vllm.server import VllmServer, check_server
from ragen.errors import ConfigError
from ragen.workers.rollout_backends import BackendContext
from ragen.workers.rollout_backends.torch_rollout import engine_in_workers
from ragen.workers.rollout_backends.vllm_base import VllmBackend
from ragen.workers.weight_transfer import Receiver, Transfer


class VllmServerBackend(VllmBackend[VllmServer]):
    def __init__(self, context: BackendContext) -> None:
        rollout, timeout_s = context.config.actor_rollout_ref.rollout, context.config.trainer.worker_timeout_s
        servers = [VllmServer(url, rollout.max_num_seqs, timeout_s) for url in rollout.server_urls]
        super().__init__(context.config, servers, context.call_all, engine_in_workers(context), context.training)
        self._is_sending = False

    def check(self) -> None:
        self.on_all(lambda server: server.connect(self.config.actor_rollout_ref.rollout.server_wait_s))
        self.on_all(lambda server: check_server(server, self.config, self.training))

    def start(self) -> None:
        """Outside training the servers keep their weights. In it they get ours, whatever they had before."""
        if not self.training:
            return
        if self.config.actor_rollout_ref.model.lora_rank:
            self.largest_rank = self.call_all("publisher.adapter_rank")[0]
        elif self.config.actor_rollout_ref.rollout.weight_transfer == "nccl":
            self._check_nccl_can_leave()
            self.on_all(VllmServer.check_transfer)
            self.transfer = Transfer("nccl", tuple(Receiver(s.url, s.world_size()) for s in self.instances))
        self._find_layout(None)
        self.publish(0)

    def publish(self, version: int) -> None:
        super().publish(version)
        if not self.config.actor_rollout_ref.model.lora_rank:
            self.on_all(VllmServer.clear_cache)

    def free_cache(self) -> None:
        super().free_cache()
        if not self.training:  # someone else may change the weights, so no batch reuses an earlier one's prefixes
            self._weights.publish(0)

    def close(self) -> None:
        try:
            self._weights.close()
            if self.transfer is not None and not self._is_sending:
                self.on_all(VllmServer.end_transfers)
        finally:
            super().close()

    def _send_weights(self, probe: bool) -> Sums:
        """Servers pause meanwhile, or another client could sample from half a model. A failure leaves them paused."""
        self.on_all(VllmServer.pause)
        self._is_sending = True
        sent = super()._send_weights(probe)
        self._is_sending = False
        self.on_all(VllmServer.resume)
        return sent

    def _check_nccl_can_leave(self) -> None:
        """The ranks of a private cluster listen on loopback alone, and NCCL reads that choice only once."""
        hosts = (socket.gethostbyname(urlsplit(server.url).hostname or "") for server in self.instances)
        is_local = all(ipaddress.ip_address(host).is_loopback for host in hosts)
        if not (is_local or self.config.trainer.ray_address or "NCCL_SOCKET_IFNAME" in os.environ):
            raise ConfigError(
                "To send weights to another machine by NCCL, set NCCL_SOCKET_IFNAME to the interface that reaches it. "
                "Or set actor_rollout_ref.rollout.weight_transfer=files."
            )


build = VllmServerBackend
