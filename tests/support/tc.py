"""What `tc` shows of a link, less its counters and the numbers that the kernel picks."""

import re

SCRIPT = """
tc -details qdisc show dev "$1" | sort; tc -details class show dev "$1" | sort
for parent in "" "parent 1:1" ingress egress; do tc filter show dev "$1" $parent; done
"""


def picture(place, link):
    return re.sub(r"(refcnt|direct_packets_stat|index|police) \w+", "", place.sh(SCRIPT, link))


def configure(place, link, commands):
    """Each line is a `tc ... add` without its verb and device."""
    lines = (line.split(maxsplit=1) for line in commands.strip().splitlines())
    place.run("tc", "-batch", "-", stdin="".join(f"{a} add dev {link} {b}\n" for a, b in lines))
