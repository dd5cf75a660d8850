"""Throwaway servers on loopback, shared by the tests and the load test."""
