"""Asks each GPU's sources of SM counters in turn, best first."""

from collections.abc import Mapping

from ...core.records import Source
from ...core.settings import Settings
from .card import Raw
from .counters import LASTING, PAUSED, Refusal, Values
from .cupti.pm_messages import Target
from .cupti.source import Cupti
from .layout import REMAINDER
from .sensor import Sensor

Answers = dict[Source, Values | Refusal]
_PLAIN = Refusal("unsupported", "chosen by the `source` setting, and has no SM counters")
_NO_EXPORTER = Refusal("unsupported", "set dcgm_url to this host's dcgm-exporter")
_TOO_OLD = Refusal("unsupported", "needs Turing or later")
_NO_MIG = Refusal("unsupported", "cannot sample MIG instances: use dcgm-exporter")


class Sources:
    def __init__(self, settings: Settings, cupti: Cupti, sensors: Mapping[str, Sensor]) -> None:
        self._choice, self._cupti, self._sensors = settings.source, cupti, sensors
        self._dcgm = None
        if settings.dcgm_url and settings.source in ("auto", "dcgm"):
            from .dcgm import Dcgm

            self._dcgm = Dcgm(settings.dcgm_url, settings.interval)

    def read(self, raws: list[Raw]) -> dict[str, Answers]:
        """For each GPU, the answer of each source tried, best first."""
        answers: dict[str, Answers] = {}
        rest: list[Raw] = []
        for raw in raws:
            answers[raw.gpu.uuid], settled = self._from_nvml(raw)
            if not settled:
                rest.append(raw)
        wanted = []
        if self._dcgm:
            # Even while the exporter is down: taking the counters would keep it from coming back.
            for uuid, answer in self._dcgm.read(raw.gpu for raw in rest).items() if rest else ():
                answers[uuid]["dcgm"] = answer
        else:
            for raw in rest:
                if why := self._cupti_refusal(raw):
                    answers[raw.gpu.uuid]["cupti"] = why
                else:
                    wanted.append(raw.gpu.uuid)
        for uuid, answer in self._cupti.read(wanted, self._cupti_targets(raws, rest)).items():
            answers[uuid]["cupti"] = answer
        return answers

    def close(self) -> None:
        if self._dcgm:
            self._dcgm.close()

    def _from_nvml(self, raw: Raw) -> tuple[Answers, bool]:
        """What NVML alone can say, and whether that settles it."""
        if raw.failed or raw.gpm is PAUSED or raw.gpu.uuid.endswith(REMAINDER):
            return {"nvml": raw.gpm}, True
        if self._choice == "nvml":
            return {"nvml": _PLAIN}, True
        if self._choice == "dcgm" and not self._dcgm:
            return {"dcgm": _NO_EXPORTER}, True
        if self._choice not in ("auto", "gpm"):
            return {}, False
        sensor = self._sensors[raw.gpu.uuid]
        if not isinstance(raw.gpm, Refusal):
            sensor.gpm_failures = 0
        elif raw.gpm.cause != "starting":
            sensor.gpm_failures += 1 if raw.gpm.cause == "gpu_error" else LASTING
        elif sensor.gpm_failures >= LASTING:  # only another try, until it gives values
            return {"gpm": sensor.refusals.get("gpm", raw.gpm)}, self._choice == "gpm"
        return {"gpm": raw.gpm}, self._choice == "gpm" or sensor.gpm_failures < LASTING

    def _cupti_targets(self, raws: list[Raw], without_gpm: list[Raw]) -> dict[str, Target]:
        """The GPUs that CUPTI may sample, for the sums or for a trace."""
        if self._choice in ("nvml", "dcgm"):
            return {}
        exported = {raw.gpu.uuid for raw in without_gpm} if self._dcgm else ()
        return {
            raw.gpu.uuid: Target(
                max_warps=raw.gpu.max_warps,
                # A context takes GPU memory that a job may need, so it has to be asked for.
                context="if_needed" if self._choice == "cupti" and not raw.exclusive else "never",
                generation=self._sensors[raw.gpu.uuid].restarts,
            )
            for raw in raws
            if not (raw.failed or raw.gpm is PAUSED or raw.gpu.uuid in exported or self._cupti_refusal(raw))
        }

    def _cupti_refusal(self, raw: Raw) -> Refusal | None:
        if raw.gpu.parent:
            return _NO_MIG
        if raw.capability < (7, 5):
            return _TOO_OLD
        return self._sensors[raw.gpu.uuid].clock_check.refusal if self._choice == "auto" else None
