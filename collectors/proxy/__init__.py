"""The opt-in proxy.

A process of its own (`relay`, `connection`, `tap`) passes the bytes on, and copies them to phasetop with their times.
All reading happens in phasetop's process, so that nothing which it does there can hold up or break a request.
"""
