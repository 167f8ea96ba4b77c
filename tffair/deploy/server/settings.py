"""Where the server listens, and how many requests it works on at once."""

import dataclasses
import ipaddress
import socket

from tffair.errors import InputError
from tffair.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class ServerSettings(Settings):
    host: str = setting(
        "127.0.0.1", "The IPv4 or IPv6 address to listen on. Any but this machine's loopback needs a token."
    )
    port: int = setting(8080, "The port for REST.", at_least=1, below=65536)
    grpc_port: int = setting(8081, "The port for gRPC.", at_least=1, below=65536)
    metrics_port: int | None = setting(
        None, "Another port for Prometheus, which serves /metrics alone.", at_least=1, below=65536
    )
    batch_size: int | None = setting(
        None,
        "The most requests whose faces are embedded at the same time. Default and limit: one for each core.",
        at_least=1,
    )

    def addresses(self) -> list[str]:
        """A name such as localhost may have several."""
        name = self.host.strip("[]") or "0.0.0.0"
        try:
            found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            raise InputError(f"--host={self.host} is not an address or a known host name.") from None
        return list(dict.fromkeys(str(address[0]) for *_, address in found))

    def is_loopback(self) -> bool:
        return all(ipaddress.ip_address(address).is_loopback for address in self.addresses())

    def usable_addresses(self) -> list[str]:
        """Those on which every port is free. A name's IPv6 address is left out where IPv6 is off."""
        ports = {"port": self.port, "grpc_port": self.grpc_port, "metrics_port": self.metrics_port}
        given = {flag: port for flag, port in ports.items() if port is not None}
        if len(set(given.values())) < len(given):
            raise InputError("--port, --grpc_port and --metrics_port must differ.")
        addresses = [address for address in self.addresses() if _exists(address)] or self.addresses()
        for address in addresses:
            for flag, port in given.items():
                try:
                    listening_socket(address, port).close()
                except OSError as error:
                    text = f"Cannot listen on {self.host} at --{flag}={port}: {error.strerror}."
                    raise InputError(text) from None
        return addresses


def listening_socket(address: str, port: int) -> socket.socket:
    """As in gRPC, the address :: takes IPv4 too."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    takes_both = address == "::" and socket.has_dualstack_ipv6()
    return socket.create_server((address, port), family=family, dualstack_ipv6=takes_both)


def with_port(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def _exists(address: str) -> bool:
    try:
        listening_socket(address, 0).close()
    except OSError:
        return False
    return True
