"""A link is found by its alternative names and by its default route, as CNI plugins find it."""

from nicbus_cli.manifests.multus.network import DEFAULT_ROUTE_LINK, share_expression


async def test_alternative_names_are_published_and_share_follows_them(host, discover):
    host.add_nics(["data0", "data1"])
    host.ip("link property add dev data1 altname lan2 altname a,lan altname " + "x" * 65)
    watcher = await discover(share=share_expression({"lan"}))
    assert watcher.offered("share") == set()
    assert watcher["data1"].attributes["dra.net/altNames"] == "lan2"

    host.ip("link property add dev data0 altname storage altname lan")

    await watcher.until(lambda: watcher.offered("share") == {"data0"})
    assert watcher["data0"].attributes["dra.net/altNames"] == "lan,storage"


async def test_the_first_default_routes_link_is_marked_until_another_has_it(host, discover):
    host.add_nic("data0", "192.0.2.10/24")
    host.ip("route add default via 192.0.2.1 metric 9")
    watcher = await discover(share=share_expression({DEFAULT_ROUTE_LINK}))
    assert watcher.offered("share") == {"uplink"}

    host.ip("route delete default dev uplink")
    await watcher.until(lambda: watcher.offered("share") == {"data0"})

    host.ip("route delete default", "link set data0 mtu 1400")
    await watcher.until(lambda: watcher["data0"].attributes["dra.net/mtu"] == 1400)
    assert watcher.offered("share") == {"data0"}
