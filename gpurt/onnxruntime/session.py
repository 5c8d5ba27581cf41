"""`InferenceSession`."""

import copy
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

import numpy as np

from gpurt.model import Model
from gpurt.onnxruntime import description, errors, memory
from gpurt.onnxruntime.binding import IOBinding
from gpurt.onnxruntime.description import ModelMetadata, NodeArg
from gpurt.onnxruntime.feeds import accepted, has_declared_shape
from gpurt.onnxruntime.options import RunOptions, SessionOptions
from gpurt.onnxruntime.profiling import Profiler
from gpurt.onnxruntime.providers import choose, listed
from gpurt.onnxruntime.source import Source
from gpurt.onnxruntime.values import OrtValue
from gpurt.onnxruntime.variants import Variants
from gpurt.runtime.executors import MOST_CONTEXTS
from gpurt.runtime.stopping import stoppable
from gpurt.support.errors import Error

Names = Sequence[str] | None


class InferenceSession:
    """An ONNX model, from a path or from bytes. Any number of threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, dict[Any, Any]]] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise errors.TypeError(f"Expected a model's path or bytes, but found a {type(path_or_bytes).__name__}.")
        if not isinstance(sess_options, SessionOptions | None):
            raise errors.TypeError(
                f"Expected gpurt's SessionOptions as the second argument, but found {sess_options!r}."
            )
        # Applications read these four.
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._sess_options = copy.deepcopy(sess_options) or SessionOptions()
        self._providers: list[str] = []

        options = self._sess_options
        self._profiler = Profiler(options.profile_file_prefix) if options.enable_profiling else None
        self._workers = ThreadPoolExecutor(MOST_CONTEXTS, "gpurt-run-async")  # Its threads start at first need.
        InferenceSession.set_providers(self, providers or options._providers, provider_options)
        if options.optimized_model_filepath:
            self._source().save(os.fspath(options.optimized_model_filepath))

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Sequence[dict[Any, Any]] | None = None
    ) -> None:
        """Loads the model again. If that fails, the session stays as it was."""
        wanted, source = listed(providers, provider_options), self._source()
        header = source.header()
        choice = choose(wanted, self._sess_options)
        variants = Variants(source, choice.settings)
        self._choice, self._variants, self._providers = choice, variants, list(choice.providers)
        self._inputs_meta, self._overridable_initializers = description.inputs_of(header)
        self._outputs_meta = description.outputs_of(header, variants.whole.model.outputs)
        self._model_meta = description.metadata_of(header)
        self._feedable = {each.name: each for each in (*self._inputs_meta, *self._overridable_initializers)}
        self._input_names = frozenset(each.name for each in self._inputs_meta)
        self._output_names = dict.fromkeys(each.name for each in self._outputs_meta)

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that have no initializer."""
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, with the sizes that are known to be fixed."""
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The weights that a feed may replace. The first such feed loads the model again."""
        return list(self._overridable_initializers)

    def get_modelmeta(self) -> ModelMetadata:
        """The file's metadata."""
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        """A copy of those that it was given."""
        return self._sess_options

    def get_providers(self) -> list[str]:
        """The providers in use."""
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The options that each was given, as strings."""
        return copy.deepcopy(self._choice.providers)

    def explain(self) -> str:
        """As `gpurt.Model.explain`. ONNX Runtime has no such method."""
        return self._variants.whole.model.explain()

    def run(
        self, output_names: Names, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Gives the named outputs, or all of them, as NumPy arrays."""
        if self._choice.settings.device is None:
            return self._run(output_names, input_feed, run_options)
        with self._on_stream():
            return [memory.moved(each, None) for each in self._run(output_names, input_feed, run_options)]

    def run_async(
        self,
        output_names: Names,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Returns at once. Another thread calls `callback(outputs, user_data, error)`, where no error is ""."""
        self._require_inputs(input_feed)
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs, problem = InferenceSession.run(self, output_names, feed, run_options), ""
            except Exception as error:  # A callback that never comes would leave its caller waiting.
                outputs, problem = [], str(error) or repr(error)
            try:
                callback(outputs, user_data, problem)
            except Exception:
                logging.getLogger("gpurt").exception("The callback of run_async failed.")

        self._workers.submit(work)

    def run_with_ort_values(
        self, output_names: Names, input_dict_ort_values: Mapping[str, OrtValue], run_options: RunOptions | None = None
    ) -> list[OrtValue]:
        """As `run`, but it gives an `OrtValue` on the host for each output."""
        return list(map(OrtValue, InferenceSession.run(self, output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        """A new, empty binding."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """Computes the bound outputs, and waits until they are there."""
        if not isinstance(iobinding, IOBinding) or iobinding._session is not self:
            raise errors.ValueError("Expected a binding of this session. Make one with its io_binding().")
        if not iobinding._outputs:
            raise errors.RuntimeError("No output is bound. Call bind_output first.")
        gpus = {output.gpu for output in iobinding._outputs.values()} | {self._choice.settings.gpu}
        stays = any(output.gpu is not None for output in iobinding._outputs.values())
        try:
            with self._on_stream():
                iobinding._deliver(self._run(list(iobinding._outputs), iobinding._inputs, run_options, stays))
                if not (run_options and run_options._entries.get("disable_synchronize_execution_providers") == "1"):
                    for gpu in gpus:
                        memory.wait_for(gpu)
        except Error as error:
            raise errors.RuntimeError(f"Error in execution: {error.args[0]}") from error

    def end_profiling(self) -> str:
        """Writes the trace, and gives its file's name. That is "" unless `enable_profiling` was set."""
        profiler, self._profiler = self._profiler, None
        return "" if profiler is None else profiler.write()

    def get_profiling_start_time_ns(self) -> int:
        """When profiling began, or 0."""
        return 0 if self._profiler is None else self._profiler.start_ns

    def disable_fallback(self) -> None:
        """It has no effect: a session never changes its device after it is made."""

    def enable_fallback(self) -> None:
        """It has no effect either."""

    def __reduce__(self) -> Any:
        raise errors.TypeError("A session cannot be pickled. Pass the model's path, and make one in the other process.")

    def _source(self) -> Source:
        return Source(
            self._model_path if self._model_path is not None else self._model_bytes or b"", self._sess_options
        )

    def _on_stream(self) -> AbstractContextManager[object]:
        gpu, stream = self._choice.settings.gpu, self._choice.stream
        if gpu is None or stream is None:
            return nullcontext()
        with ExitStack() as stack:
            stack.enter_context(gpu.activate())
            stack.enter_context(gpu.arrays.as_stream(stream))
            return stack.pop_all()

    def _wait(self) -> None:
        with self._on_stream():
            memory.wait_for(self._choice.settings.gpu)

    def _require_inputs(self, feed: Mapping[str, Any]) -> None:
        if not hasattr(feed, "keys"):
            raise errors.TypeError(f"Expected the feed as a dict by input name, but found a {type(feed).__name__}.")
        if missing := [x.name for x in self._inputs_meta if x.name not in feed and not x.type.startswith("optional")]:
            raise errors.ValueError(f"Required inputs ({missing}) are missing from the feed, which has {list(feed)}.")

    def _run(self, names: Names, feed: Mapping[str, Any], options: RunOptions | None, stays: bool = False) -> list[Any]:
        """With `stays`, a GPU's outputs remain on it."""
        fed: frozenset[str] = frozenset()
        if type(feed) is not dict or feed.keys() != self._input_names:
            self._require_inputs(feed)
            _require_known(feed.keys(), self._feedable, "input")
            fed = frozenset(feed.keys()) - self._input_names
        if isinstance(names, str):
            raise errors.TypeError(f"Expected a list of output names, but found {names!r}. Put it in a list.")
        wanted = names or self._output_names
        _require_known(wanted, self._output_names, "output")
        model = self._variants.model_for(frozenset(wanted), fed)
        values = self._arguments(model, feed, stays)
        try:
            if options is None and self._profiler is None:
                results = model._by_name(model._run(values))
            else:
                results = model._by_name(self._run_watched(model, values, options))
        except errors.Status:
            raise
        except Error as error:
            raise (errors.InvalidArgument if "out of range" in str(error) else errors.Fail)(str(error)) from error
        return [results[name] for name in wanted]

    def _arguments(self, model: Model, feed: Mapping[str, Any], stays: bool) -> list[Any]:
        values, gpu = [], self._choice.settings.gpu
        for spec in model.inputs:
            value = feed.get(spec.name)
            if type(value) is not np.ndarray or value.dtype is not spec.dtype or (value.ndim and spec.shape == ()):
                value = accepted(spec, self._feedable[spec.name], value)
                value = value if memory.home_of(value) is None else memory.moved(value, gpu)
            values.append(value)
        try:
            model._checked(values)
        except Error as error:
            # A size that the model only turns out to need is a failure of the op that needs it.
            pairs = zip(model.inputs, values, strict=True)
            is_as_declared = all(has_declared_shape(spec, value) for spec, value in pairs)
            raise (errors.Fail if is_as_declared else errors.InvalidArgument)(str(error)) from error
        return [memory.moved(value, gpu) for value in values] if stays else values

    def _run_watched(self, model: Model, values: list[Any], options: RunOptions | None) -> list[Any]:
        if not isinstance(options, RunOptions | None):
            raise errors.TypeError(f"Expected gpurt's RunOptions, but found {options!r}.")
        with nullcontext() if self._profiler is None else self._profiler.watching():
            if options is None:
                return model._run(values)
            options._stop_if_asked()
            with stoppable(options._stop_if_asked):
                results = model._run(values)
        if options._entries.get("memory.enable_memory_arena_shrinkage"):
            model.release_memory()
        return results


def _require_known(names: Iterable[str], known: Mapping[str, object], side: str) -> None:
    for name in names:
        if name not in known:
            raise errors.InvalidArgument(f"Invalid {side} name: {name!r}. The model's are {list(known)}.")
