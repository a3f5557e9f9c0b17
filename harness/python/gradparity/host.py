"""The Python host. The engine calls these methods; harness/engine/recording/host.h gives their contract."""

import contextlib
import faulthandler
import gc
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from gradparity import _engine, self_test
from gradparity._engine import Evaluation, Given, Options, Rank, Recorder, Trial
from gradparity.common import errors, gpu, libraries, notes
from gradparity.common.subject import BadSubject, NeedsRanks, Subject, Unsupported
from gradparity.modes import compiler, own_ranks, parallel
from gradparity.modes.tuning import TUNERS, tuning_key
from gradparity.modes.wrapper import Setting
from gradparity.port import conversion, evaluation
from gradparity.probes import graphs, interpose
from gradparity.session import Session, refuse_unknown_values, seed_all
from gradparity.subjects import user_code
from gradparity.subjects.copying import copy_model
from gradparity.subjects.unloading import Unloader


def _transformers() -> Any:
    libraries.need("transformers")
    return libraries.need("gradparity.subjects.hf")


def _start_kernels() -> None:
    """The first matmul in each dtype is as slow as a small step, so run it once before forking."""
    for kind in (torch.float32, torch.bfloat16, torch.float16):
        with contextlib.suppress(RuntimeError):
            torch.nn.functional.linear(*torch.ones(2, 64, 64, dtype=kind))


class Host:
    def __init__(self, live: Callable[[str], Any] | None = None) -> None:
        """`live` gives the function that a caller of the API has passed for a name."""
        self.live = live
        self.subject: Subject | None = None
        self.tuned: dict[str, nn.Module] = {}
        self.large = self.copies = False
        self.building = True
        self.loads_in_trials = False
        self.unloader: Unloader | None = None

    def expand(self, name: str) -> list[str]:
        return list(_transformers().expand(name))

    def warm(
        self, builds_architectures: bool, files: list[str], modules: list[str], options: Options
    ) -> dict[str, str]:
        device = options.device
        if device == "cuda" and not torch.cuda.is_available():
            raise BadSubject(f"--device cuda: torch {torch.__version__} finds no GPU")
        # A live model's parent cannot be started again if an import turns out to start CUDA.
        self.loads_in_trials = options.loads_in_trials or (bool(self.live) and device == "cuda")
        # Threads would not survive a fork.
        torch.set_num_threads(1)
        for module in [] if self.loads_in_trials else modules:
            with contextlib.suppress(Unsupported):
                libraries.need(module)
        if builds_architectures:
            _transformers().warm()
        # PEFT asks for this table whenever it adds adapters, and the first call compiles its patterns.
        if "peft" in sys.modules and (renames := sys.modules.get("transformers.conversion_mapping")):
            with contextlib.suppress(AttributeError):
                renames.get_checkpoint_conversion_mapping("llama")
        for file in files:
            user_code.import_libraries_of(file)
        if device == "cpu":
            _start_kernels()
            if "gradparity.modes.compiler_imports" in modules and options.compile_backend in ("", "inductor"):
                compiler.warm_inductor()
        interpose.install()
        graphs.install()
        own_ranks.install()
        faulthandler.enable()
        # Frozen objects are never scanned by gc, so their pages stay shared with the forks.
        gc.freeze()
        gc.enable()
        return libraries.versions()

    def check_deepspeed(self, path: str, config: str) -> None:
        with contextlib.suppress(Unsupported):
            from gradparity.modes import deepspeed_adapter

            deepspeed_adapter.check(path, config)

    def check_compile_backend(self, name: str) -> None:
        compiler.check_backend(name)

    def _build(self) -> Subject:
        if self.subject is None:
            self.building = True
            options = self.options
            seed_all(options.seed)
            if options.device == "cuda":
                # It would round the convolutions of fp32 to 11 bits. The subject may turn it on again.
                torch.backends.cudnn.allow_tf32 = False
            if self.live:
                if not self.loads_in_trials:
                    gc.unfreeze()  # The caller's tensors were frozen along with the warm parent.
                self.subject = user_code.from_result(self.live(self.place)(), self.place, options)
            elif self.function:
                with own_ranks.building():
                    self.subject = user_code.load(self.place, self.function, options)
            else:
                self.subject = _transformers().load(
                    self.place,
                    full_size=options.full_size,
                    pretrained=options.pretrained,
                    trust_remote_code=options.trust_remote_code,
                )
            sizes = [
                each.numel() for each in self.subject.model.parameters() if not nn.parameter.is_lazy(each)
            ]
            self.large = sum(sizes) > _engine.LARGEST_SMALL_MODEL
            # A fork shares a large model's weights, where a copy would double them.
            self.copies = self.subject.self_contained and not self.large and options.device != "xla"
        self.building = False
        return self.subject

    def open(self, place: str, function: str, options: Options) -> bool:
        """`function` is empty for a transformers subject."""
        self.place, self.function, self.options = place, function, options
        # The user's code may initialise CUDA, which cannot be used after a fork.
        self.loads_in_trials |= options.loads_in_trials or (
            bool(function or self.live) and options.device != "cpu"
        )
        if self.loads_in_trials:
            return False
        try:
            self._build()
        except NeedsRanks:
            for name in user_code.own_modules():  # So that the build which was broken off starts afresh.
                del sys.modules[name]
            return False
        gc.freeze()
        return self.copies

    def open_self_test(self, options: Options) -> None:
        self.options, self.subject, self.copies = options, self_test.build(), True

    def evaluate(self, given: Given, seen: Evaluation) -> None:
        subject = self._build()
        torch.set_num_threads(given.threads if self.large and not self.live else 1)
        seed_all(self.options.seed + 1 + given.seed)
        evaluation.evaluate(subject, given, seen)

    def convert(self, place: str, name: str, given: Given, seen: Evaluation) -> None:
        function = self.live(place) if self.live else user_code.find_function(place, name)[1]
        self.building = False
        conversion.convert(function, given, seen)

    def sources(self) -> list[str]:
        return user_code.loaded_files()

    def _fresh_model(self, subject: Subject, trial: Trial) -> nn.Module:
        key = tuning_key(trial)
        if key not in self.tuned:
            model = copy_model(subject.model) if self.copies else subject.model
            seed_all(self.options.seed)
            TUNERS[trial.tuning](model, trial)
            self.tuned[key] = model
        return copy_model(self.tuned[key]) if self.copies else self.tuned[key]

    def warm_compiler(self) -> None:
        if self.subject is None:
            return
        # torch.compile imports it for that backend alone.
        uses_inductor = "torch._inductor.compile_fx" in sys.modules
        with contextlib.suppress(Unsupported):
            libraries.need("gradparity.modes.compiler_imports")
        if uses_inductor and self.options.device == "cpu":
            compiler.warm_inductor()
        gc.freeze()

    def tune(self, trial: Trial) -> bool:
        # A large model's trials must be forks of the worker, to find equal gradients in its file.
        if self.subject is None or self.large or self.options.device != "cpu":
            return False
        self._fresh_model(self.subject, trial)
        gc.freeze()
        return True

    def begin(self, trial: Trial, rank: Rank, recorder: Recorder) -> None:
        refuse_unknown_values(trial.mode)
        # Memory is counted, so garbage must be collected at fixed points only.
        gc.disable()
        gc.collect(1)
        on_gpu = self.options.device == "cuda"
        if rank.builds_subject or on_gpu:
            parallel.start(rank, Setting(trial, self.options, recorder))
        if on_gpu:
            gpu.make_deterministic(trial.warn_only)
        unloads = self.loads_in_trials and self.subject is None and self.options.device != "xla"
        self.unloader = Unloader() if unloads else None
        subject = self._build()
        if self.unloader:
            self.unloader.built(subject.model)
        if on_gpu:
            gpu.make_deterministic(trial.warn_only)  # The subject may have turned cudnn.benchmark on.
        # This also recreates torch's thread pool after the fork, before autograd's threads race to do so.
        # OpenMP's pool does not survive a fork either, and a caller of the API may have started it.
        torch.set_num_threads(rank.threads if self.large and not self.live else 1)
        for note in subject.notes:
            recorder.note(note)
        self.session = Session(
            subject, self._fresh_model(subject, trial), trial, rank, self.options, recorder
        )
        if self.copies:
            gc.freeze()  # Each pass ends with a collection, which need not go through the new copy.

    def train(self, batches: list[int], scale: float, last: bool) -> None:
        self.session.train(batches, scale, last)

    def collect(self, divisor: float) -> None:
        self.session.collect(divisor)

    def update(self, seed: int | None) -> None:
        self.session.update(seed)

    def end(self) -> None:
        self.session.close()
        del self.session

    def unload(self) -> bool:
        # A new process costs little beside a large model, and finds the gradients of earlier trials on disk.
        if self.copies or self.large or self.unloader is None:
            return self.copies
        self.subject, self.tuned = None, {}
        return self.unloader.unload()

    def explain(self, error: BaseException) -> tuple[str, str, str, str, int]:
        interpose.active = notes.recorder = None
        return errors.explain(error, self.building)
