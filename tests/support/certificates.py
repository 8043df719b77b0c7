"""A private authority, and one certificate for 127.0.0.1 that servers and clients can use."""

from datetime import timedelta
from ipaddress import ip_address
from types import SimpleNamespace

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from devstack.processes import HOST
from evalbus_shared.domain.base import now

PEM = serialization.Encoding.PEM


def make_certificates(folder):
    """The files have the names that MinIO looks for."""
    authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    is_authority = x509.BasicConstraints(ca=True, path_length=None)
    is_loopback = x509.SubjectAlternativeName([x509.IPAddress(ip_address(HOST))])
    certificate = _signed("evalbus test", key, authority_key, is_loopback)
    private = key.private_bytes(
        PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
    files = SimpleNamespace(
        authority=folder / "ca.crt",
        certificate=folder / "public.crt",
        key=folder / "private.key",
        both=folder / "both.pem",
    )
    files.authority.write_bytes(_signed("authority", authority_key, authority_key, is_authority))
    files.certificate.write_bytes(certificate)
    files.key.write_bytes(private)
    files.both.write_bytes(certificate + private)
    return files


def _signed(name, key, authority_key, extension):
    builder = x509.CertificateBuilder(
        issuer_name=x509.Name.from_rfc4514_string("CN=authority"),
        subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now() - timedelta(days=1),
        not_valid_after=now() + timedelta(days=1),
    )
    signed = builder.add_extension(extension, critical=False).sign(authority_key, hashes.SHA256())
    return signed.public_bytes(PEM)
