import re

from hypothesis import given
from hypothesis import strategies as st

from nicbus_netagent.discovery import names

link_names = st.from_regex(r"(net-)?[a-zA-Z2-7_.é-]{1,5}", fullmatch=True)


def test_names_are_dranets():
    assert names.of_link("mlx5_6") == "net-nvwhqnk7gy"
    assert names.of_link("eth0.100") == "net-mv2gqmbogeyda"
    assert names.of_link("net-data") == "net-data"
    assert names.of_function("0000:8a:00.0") == "pci-0000-8a-00-0"


@given(link_names)
def test_a_name_is_a_label_that_leads_back_to_its_link(if_name):
    for link in {if_name, names.of_link(if_name)}:
        if len(link.encode()) <= 15:
            assert re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", names.of_link(link))
            assert names.link_in(names.of_link(link)) == link


@given(link_names)
def test_a_ports_name_leads_back_to_its_function(port):
    assert names.function_in(names.of_function("10000:8a:1f.7", port)) == "10000:8a:1f.7"
