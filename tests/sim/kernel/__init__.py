"""The kernel's links and namespaces, the network beyond them, and netagent's calls to both."""
