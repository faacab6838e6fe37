"""Places that files come from and go to: a folder, an SFTP server, an S3 bucket, or a kind of your own."""

from streamapp.places.kinds import open_place
from streamapp.places.place import ChangedError, Entry, Listing, Place

__all__ = ["ChangedError", "Entry", "Listing", "Place", "open_place"]
