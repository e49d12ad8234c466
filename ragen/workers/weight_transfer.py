"""A worker's end of vLLM's own weight transfer: CUDA IPC to replicas on its GPU, NCCL to those on others."""

import socket
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from urllib.parse import urlsplit

from ragen.errors import RagenError

if TYPE_CHECKING:
    from torch import Tensor

CHUNK_BYTES = 2**29
HTTP_TIMEOUT_S = 1800


class Receiver(NamedTuple):
    address: Any
    """A server's URL, or a replica's actor."""
    gpus: int


class Transfer(NamedTuple):
    backend: Literal["ipc", "nccl"]
    receivers: tuple[Receiver, ...]


class Sender:
    """vLLM's sender. Every rank opens one and calls `send`; rank 0 alone talks to the receivers."""

    def __init__(self, transfer: Transfer, shapes: Mapping[str, "Tensor"], rank: int) -> None:
        """`shapes` has a meta tensor for each that will be sent, in their order."""
        from vllm.distributed.weight_transfer import ParamMeta, WeightSource, WeightTransferTrainerFactory

        class Source(WeightSource):
            weights: Iterator[tuple[str, "Tensor"]]

            def metadata(self) -> list[ParamMeta]:
                return [ParamMeta(name, like.dtype, tuple(like.shape)) for name, like in shapes.items()]

            def __iter__(self) -> Iterator[tuple[str, "Tensor"]]:
                return self.weights

        client = Receivers([_client(each) for each in transfer.receivers], [each.gpus for each in transfer.receivers])
        info, self._source = init_info(transfer, shapes, rank), Source()
        try:
            self._engine = WeightTransferTrainerFactory.trainer_init(info, client=client, source=self._source)
        except Exception as error:  # a timeout, if a receiver has failed to join
            raise client.failure or error from None
        client.abort = self._engine.shutdown
        group = getattr(self._engine, "model_update_group", None)
        if group is not None and group.disabled:  # its broadcasts would do nothing, and say nothing
            raise RagenError(
                "vLLM cannot use NCCL here: its library did not load, or VLLM_DISABLE_PYNCCL is set. "
                "Mend that, or set actor_rollout_ref.rollout.weight_transfer=files."
            )

    def send(self, weights: Iterator[tuple[str, "Tensor"]]) -> None:
        self._source.weights = weights
        self._engine.send_weights()


def init_info(transfer: Transfer, shapes: Mapping[str, "Tensor"], rank: int) -> Any:
    """Weights go in chunks, or each GPU would hold one more whole model. IPC refuses a tensor larger than a chunk."""
    largest = max(like.nbytes for like in shapes.values())
    options = {"rank": rank, "packed": True, "packed_buffer_size_bytes": max(CHUNK_BYTES, largest)}
    if transfer.backend == "ipc":
        from vllm.distributed.weight_transfer.ipc_engine import IPCTrainerInitInfo

        return IPCTrainerInitInfo(**options)
    from vllm.distributed.weight_transfer.nccl_engine import NCCLTrainerInitInfo

    host = _own_address(transfer.receivers[0])
    with socket.create_server((host, 0)) as listener:
        port = listener.getsockname()[1]
    gpus = sum(receiver.gpus for receiver in transfer.receivers)
    # With two buffers, vLLM takes chunks on two streams in turn. A layer that spans several, as experts do, is copied
    # out of them on one stream while the other may already reuse their memory for the next broadcast.
    return NCCLTrainerInitInfo(
        master_address=host, master_port=port, world_size=1 + gpus, packed_num_buffers=1, **options
    )


class Receivers:
    """Several engines as one client of vLLM's sender, so that one broadcast reaches them all.

    vLLM's own fan-out gives each engine the same place in the NCCL group, and its HTTP client knows one server.
    """

    def __init__(self, clients: list[Any], gpus: list[int]) -> None:
        self._clients = clients
        self._gpus = gpus
        self.abort: Callable[[], None] = lambda: None
        """Ends the sender's broadcast, which would wait for ever for a receiver that has failed."""
        self.failure: RagenError | None = None

    def init_weight_transfer_engine(self, init_info: dict[str, Any]) -> None:
        def join(number: int, client: Any) -> None:
            place = {"rank_offset": 1 + sum(self._gpus[:number])} if "rank_offset" in init_info else {}
            client.init_weight_transfer_engine(init_info | place)

        self._together(join)

    def start_weight_update(self) -> None:
        self._together(lambda _, client: client.start_weight_update())

    def update_weights(self, update_info: dict[str, Any]) -> None:
        try:
            self._together(lambda _, client: client.update_weights(update_info))
        except Exception:
            self.abort()
            raise

    def finish_weight_update(self) -> None:
        self._together(lambda _, client: client.finish_weight_update())

    def _together(self, call: Callable[[int, Any], None]) -> None:
        """Each blocks in a collective until all have joined it, so a failure does not wait for the others."""
        threads = ThreadPoolExecutor(len(self._clients))
        calls = [threads.submit(call, number, client) for number, client in enumerate(self._clients)]
        threads.shutdown(wait=False)
        for finished in as_completed(calls):
            if error := finished.exception():
                said = " ".join(str(getattr(getattr(error, "response", None), "text", error)).split())[-400:]
                self.failure = RagenError(
                    f"vLLM did not take the weights: {said} A server must then be started again. "
                    "If this repeats, set actor_rollout_ref.rollout.weight_transfer=files."
                )
                raise self.failure from error


def _client(receiver: Receiver) -> Any:
    from vllm.distributed.weight_transfer import HTTPVLLMWeightSyncClient, RayVLLMWeightSyncClient

    if isinstance(receiver.address, str):
        return HTTPVLLMWeightSyncClient(receiver.address, HTTP_TIMEOUT_S)
    return RayVLLMWeightSyncClient(receiver.address)


def _own_address(receiver: Receiver) -> str:
    """Where the receiver can reach this process."""
    if not isinstance(receiver.address, str):
        import ray

        return str(ray.util.get_node_ip_address())
    with socket.socket(type=socket.SOCK_DGRAM) as route:  # it sends nothing
        route.connect((urlsplit(receiver.address).hostname, 9))
        return str(route.getsockname()[0])
