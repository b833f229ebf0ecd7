"""Prints the page at a URL. The proxy and its root come from the environment."""

import sys
import urllib.request

print(urllib.request.urlopen(sys.argv[1]).read().decode())
