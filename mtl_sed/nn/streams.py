"""Running independent jobs on separate CUDA streams, so that a CUDA graph can overlap their small kernels."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only


def side_by_side[Result](jobs: Sequence[Callable[[], Result]], inputs: Sequence[Tensor]) -> list[Result]:
    """Run the jobs on separate streams while a CUDA graph is captured, and return their results.

    Outside a graph they run in turn, since the host's kernel launches are then the bottleneck.
    """
    if not (inputs[0].is_cuda and torch.cuda.is_current_stream_capturing()):
        return [job() for job in jobs]
    main, results = torch.cuda.current_stream(), []
    streams = [*(torch.cuda.Stream() for _ in jobs[1:]), main]
    for job, stream in zip(jobs, streams, strict=True):
        stream.wait_stream(main)
        with torch.cuda.stream(stream):
            results.append(job())
    for stream, result in zip(streams[:-1], results, strict=False):
        main.wait_stream(stream)
        # The allocator must know each stream that reads a tensor, or it may hand out the memory too early.
        _used_on(stream, inputs)
        _used_on(main, result)
    return results


def _used_on(stream: torch.cuda.Stream, tensors: object) -> None:
    tree_map_only(Tensor, lambda tensor: tensor.record_stream(stream), tensors)
