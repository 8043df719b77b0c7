"""What more than one service needs. Not a public interface: programs import `evalbus`."""
