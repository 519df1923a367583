"""What the guest's hardware can't show, on a sysfs tree made here."""

import pytest

from nicbus_netagent.kernel import vfio

VF = "0000:41:10.0"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n")


def add_function(root, address, pci_class="0x020000", driver="igbvf"):
    function, group = root / "bus/pci/devices" / address, root / "kernel/iommu_groups/9"
    write(function / "class", pci_class)
    write(function / "driver_override", "(null)")
    write(root / "bus/pci/drivers" / driver / "unbind", "")
    (function / "driver").symlink_to(root / "bus/pci/drivers" / driver)
    (group / "devices").mkdir(parents=True, exist_ok=True)
    (group / "devices" / address).symlink_to(function)
    (function / "iommu_group").symlink_to(group)
    return function


def refusal(root, address=VF, allow_no_iommu=False):
    with pytest.raises(OSError, match=r"\w") as error:
        vfio.check(root, address, allow_no_iommu=allow_no_iommu)
    assert (root / "bus/pci/drivers/igbvf/unbind").read_text() == "\n"
    return str(error.value)


def test_a_function_that_cannot_be_bound_keeps_its_driver_and_the_error_says_what_to_do(tmp_path):
    function = add_function(tmp_path, VF)
    add_function(tmp_path, "0000:40:00.0", "0x060400", "pcieport")
    assert "modprobe vfio-pci" in refusal(tmp_path)

    (tmp_path / "bus/pci/drivers/vfio-pci").mkdir()
    add_function(tmp_path, "0000:41:10.2")
    assert "shares its IOMMU group with 0000:41:10.2, so" in refusal(tmp_path)

    (function / "iommu_group").unlink()
    assert "turn the IOMMU on" in refusal(tmp_path)
    assert "there is no PCI function" in refusal(tmp_path, "0000:99:00.0")
    assert "there is no PCI function" in refusal(tmp_path, "..")


def test_a_function_with_two_ports_is_not_bound_for_one(tmp_path):
    function = add_function(tmp_path, VF)
    for folder in (tmp_path / "bus/pci/drivers/vfio-pci", function / "net/a", function / "net/b"):
        folder.mkdir(parents=True)

    assert "has the links a, b, and binding would destroy all" in refusal(tmp_path)


@pytest.mark.parametrize("is_bound", [False, True])
def test_a_function_behind_no_iommu_needs_the_flag_and_the_kernels_mode(tmp_path, is_bound):
    function = add_function(tmp_path, VF)
    (tmp_path / "bus/pci/drivers/vfio-pci").mkdir()
    if is_bound:
        write(function / "iommu_group/name", "vfio-noiommu")
    else:
        (function / "iommu_group").unlink()
    assert "no-IOMMU mode is off: write 1 to" in refusal(tmp_path, allow_no_iommu=True)

    write(tmp_path / "module/vfio/parameters/enable_unsafe_noiommu_mode", "Y")

    assert "set --vfio-no-iommu" in refusal(tmp_path)
    vfio.check(tmp_path, VF, allow_no_iommu=True)


def test_the_nodes_are_those_that_the_kernel_offers(tmp_path):
    function = add_function(tmp_path, VF, driver="vfio-pci")

    def nodes():
        return {node.path: f"{node.major}:{node.minor}" for node in vfio.nodes(tmp_path, VF)}

    with pytest.raises(OSError, match="has no vfio device"):
        nodes()

    write(tmp_path / "class/misc/vfio/dev", "10:196")
    write(tmp_path / "class/vfio/noiommu-9/dev", "243:0")
    write(function / "vfio-dev/vfio3/dev", "511:3")
    assert nodes() == {"/dev/vfio/vfio": "10:196", "/dev/vfio/noiommu-9": "243:0"}

    write(tmp_path / "class/misc/iommu/dev", "10:123")
    assert nodes().items() >= {("/dev/vfio/devices/vfio3", "511:3"), ("/dev/iommu", "10:123")}


def test_a_function_that_began_on_vfio_keeps_its_override(tmp_path):
    override = add_function(tmp_path, VF, driver="vfio-pci") / "driver_override"
    write(override, "vfio-pci")

    vfio.restore_driver(tmp_path, VF, "vfio-pci")

    assert override.read_text() == "vfio-pci\n"
