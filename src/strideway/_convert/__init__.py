"""What `convert` asks of Python: options, routes, trees and the registry of frameworks."""
