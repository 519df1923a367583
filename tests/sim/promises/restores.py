"""Promise 2: every device comes back as it was."""

from tests.sim.promises.judge import NEWS_S, Checks


class Restores(Checks):
    def leaves_host(self, link):
        nic, now, judge = link.nic, self.clock.now, self.judge
        if link.settings != nic.on_host:
            judge.fail("2. a NIC was not as it had been", f"{nic.name} has {link.settings}")
        is_known = now > nic.used_since + NEWS_S and not judge.is_impaired(nic.used_since)
        if now < nic.used_until and is_known:
            judge.fail("4. a link that the node uses was moved", nic.name)
        nic.used_until = 0

    def leaves_pod(self, link):
        sandbox, pod = link.netns.sandbox, link.netns.sandbox.pod
        # CRI-O's sandbox need have no process of its own, so only its containers show life.
        states = {container.state for container in sandbox.containers.values()}
        is_over = (pod.is_gone or pod.has_ended) and sandbox.made_by == "cri-o"
        is_over &= states <= {"done", "failed"}
        if link.is_delivered and sandbox.is_ready and not is_over:
            self.judge.fail("2. a device left a live sandbox", f"{link.nic.name} left {sandbox.id}")

    def destroyed(self, link):
        self.judge.fail("2. a NIC was destroyed with its pod's namespace", link.nic.name)

    def netagent_finished(self):
        for record in self.node.disk.committed.values():
            if record.sandbox and not (record.attached or record.restoring):
                self.judge.fail("2. SIGTERM cut an attach short", record.sandbox.id)

    def journal_vanished(self):
        disk = self.node.disk
        self.judge.expect("2. the journal was not written anew", "", lambda: not disk.has_vanished)
        self.judge.expect_event("3. the journal vanished with no Event", "", subjects=[""])

    def journal_lost(self):
        """Nothing is promised from here on, so the episode ends."""
        self.judge.count_exception(
            "netagent was stopped before it had written a deleted journal anew"
        )
        self.clock.running = False
