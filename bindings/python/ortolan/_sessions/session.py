"""The ways to run a session."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from .. import _core
from .._errors import InvalidArgument
from .._providers.choice import CPU
from .._providers.devices import CPU_MEMORY, OrtDevice, OrtEpDevice, OrtHardwareDevice, OrtMemoryInfo
from .._values.device_tensors import place_named
from .._values.ort_value import OrtValue
from .base import SessionBase
from .io_binding import IOBinding, Target
from .options import RunOptions

if TYPE_CHECKING:
    from concurrent.futures import Future

    from .background import Job

Names: TypeAlias = Sequence[str] | None
Feed: TypeAlias = Mapping[str, Any]
UserData = TypeVar("UserData")


class InferenceSession(SessionBase):
    """A model, ready to run. Any number of threads may use it at once."""

    def run(self, output_names: Names, input_feed: Feed, run_options: RunOptions | None = None) -> list[Any]:
        """Returns the named outputs, or all of them for None or an empty list."""
        stop = None if run_options is None else _stop_flag(run_options)
        return self._sess.run(output_names, input_feed, stop, self._enable_fallback, None)

    def run_async(
        self,
        output_names: Names,
        input_feed: Feed,
        callback: Callable[[list[Any], UserData, str], object],
        user_data: UserData,
        run_options: RunOptions | None = None,
    ) -> None:
        """Returns at once. Another thread then calls `callback(outputs, user_data, error)`, with "" for no error."""

        def report(future: "Future[list[Any]]") -> None:
            if (error := future.exception()) is None:
                callback(future.result(), user_data, "")
            else:
                callback([], user_data, str(error) or type(error).__name__)

        required = [port.name for port in self._inputs_meta if not port.type.startswith("optional")]
        if missing := [name for name in required if name not in input_feed]:
            raise InvalidArgument(f"the inputs {missing} are missing from those given, {list(input_feed)}")
        job = self.__job(output_names, input_feed, run_options)
        job.future.add_done_callback(report)
        job.start()

    async def arun(self, output_names: Names, input_feed: Feed, run_options: RunOptions | None = None) -> list[Any]:
        """`run` for asyncio. Cancelling the task stops the run."""
        import asyncio

        job = self.__job(output_names, input_feed, run_options)
        job.start()
        try:
            return await asyncio.wrap_future(job.future)
        finally:
            job.stop.set = True

    def run_with_ort_values(
        self, output_names: Names, input_dict_ort_values: Feed, run_options: RunOptions | None = None
    ) -> list[OrtValue]:
        return self.__run_bound(output_names, (), input_dict_ort_values, run_options)

    def run_with_ortvaluevector(
        self,
        run_options: RunOptions | None,
        feed_names: Sequence[str],
        feeds: Sequence[OrtValue],
        fetch_names: Sequence[str],
        fetches: list[OrtValue],
        fetch_devices: Sequence[OrtDevice],
    ) -> None:
        """Writes into the values of `fetches`, or fills it if it is empty."""
        binding = self.io_binding()
        for name, value in zip(feed_names, feeds, strict=True):
            binding._inputs[name] = value  # Only for this run, so a copy will do.
        for name, value in zip(fetch_names, fetches or [OrtValue(None)] * len(fetch_names), strict=True):
            binding.bind_ortvalue_output(name, value)
        for name, device in zip(fetch_names, [] if fetches else fetch_devices, strict=False):
            binding._bind_new_memory(name, place_named(device._name, device._id))
        self.run_with_iobinding(binding, run_options)
        fetches[:] = binding.get_outputs()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if iobinding._session is not self:
            raise InvalidArgument("the IOBinding belongs to another session")
        if not (targets := iobinding._targets):
            raise InvalidArgument("no output is bound")
        iobinding._take(self.__run_bound(list(targets), tuple(targets.values()), iobinding._inputs, run_options))

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: Any, device_type: str, device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type, device_id, vendor_id)

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [CPU_MEMORY] * len(self._inputs_meta)

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [CPU_MEMORY] * len(self._outputs_meta)

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        return [OrtEpDevice(CPU, OrtHardwareDevice())] * len(self._inputs_meta)

    def get_tuning_results(self) -> list[dict[str, Any]]:
        """Nothing is tuned at run time."""
        return []

    def set_tuning_results(self, results: Sequence[object], *, error_on_invalid: bool = False) -> None:
        if results and error_on_invalid:
            raise InvalidArgument("no provider takes tuning results")

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """No provider has any."""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """No provider captures graphs."""

    def __run_bound(
        self, names: Names, targets: tuple[Target, ...], feed: Feed, options: RunOptions | None
    ) -> list[OrtValue]:
        results = self._sess.run_bound(names, targets, feed, _stop_flag(options), self._enable_fallback)
        types = {port.name: port.type for port in self._outputs_meta}
        names = names or [port.name for port in self._outputs_meta]
        return [OrtValue(result, _type=types[name]) for name, result in zip(names, results, strict=True)]

    def __job(self, names: Names, feed: Feed, options: RunOptions | None) -> "Job":
        from .background import Job

        _stop_flag(options)
        # The caller may reuse its containers at once.
        names, feed = names[:] if isinstance(names, list) else names, dict(feed)
        return Job(lambda stop: self._sess.run(names, feed, stop, self._enable_fallback, None), options)


def _stop_flag(options: object) -> _core.StopFlag | None:
    if options is None:
        return None
    if not isinstance(options, RunOptions):
        raise TypeError(f"run_options must be ortolan.RunOptions, got {type(options).__name__}")
    return options._stop
