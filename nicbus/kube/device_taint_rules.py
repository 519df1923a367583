"""DeviceTaintRules, by which an administrator taints devices without changing their slices."""

from nicbus import DRIVER
from nicbus.kube.device_classes import DeviceSelector
from nicbus.kube.objects import Fields, Object, Taint

# A cluster serves one or more of these, or none while the feature is off.
PATHS = tuple(
    f"/apis/resource.k8s.io/{version}/devicetaintrules" for version in ("v1", "v1beta2", "v1alpha3")
)


class TaintSelector(Fields, kw_only=True):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    # Only Kubernetes 1.34 has these.
    device_class_name: str | None = None
    selectors: tuple[DeviceSelector, ...] = ()


class TaintRuleSpec(Fields, kw_only=True):
    device_selector: TaintSelector | None = None
    taint: Taint


class DeviceTaintRule(Object, kw_only=True):
    spec: TaintRuleSpec

    def may_taint(self, pool: str, device: str) -> bool:
        """Whether it keeps new pods from this device of nicbus's, if its CEL and class agree."""
        selector = self.spec.device_selector
        return (
            selector is not None
            and self.spec.taint.effect in ("NoSchedule", "NoExecute")
            and selector.driver in (None, DRIVER)
            and selector.pool in (None, pool)
            and selector.device in (None, device)
        )
