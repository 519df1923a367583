"""TLS for servers whose certificates others made: the API server and a webhook."""

import ssl


def client_context(ca_file: str | None = None, ca_data: bytes = b"") -> ssl.SSLContext:
    """Verify the chain and the name as Go does, against the given CAs or else the system's."""
    pem = ca_data.decode("ascii", "ignore")  # A bundle's comments may be in any language.
    context = ssl.create_default_context(cafile=ca_file, cadata=pem or None)
    # On by default from Python 3.13. It refuses a CA that lacks key identifiers or keyUsage.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # Go ends a chain at any certificate that it was given, be it a root or not.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
