"""The node and step protocols, and what runs them. It reads traits of nodes, never their classes."""
