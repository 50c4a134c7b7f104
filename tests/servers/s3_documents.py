"""The XML that S3 answers with."""

import os
import time
from xml.sax.saxutils import escape


def etag(status):
    return f'"{status.st_ino:x}-{status.st_mtime_ns:x}-{status.st_size:x}"'


def error(code, message=""):
    return _document("Error", _tags(Code=code, Message=message))


def listing(folder, query, page_size):
    """One page of ListObjectsV2."""
    prefix, delimiter = query.get("prefix", ""), query.get("delimiter", "")
    after = bytes.fromhex(query.get("continuation-token", "")).decode()
    after = after or query.get("start-after", "")
    found = sorted(x for x in _keys(folder, prefix, delimiter) if x > after)
    page = found[: min(page_size, int(query.get("max-keys", page_size)))]
    body = _tags(Prefix=prefix, KeyCount=len(page), IsTruncated=str(page != found).lower())
    if page != found:
        body += _tags(NextContinuationToken=page[-1].encode().hex())
    for key in (x for x in page if not x.endswith("/")):
        status = (folder / key).stat()
        when = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(status.st_mtime))
        tags = _tags(Key=key, LastModified=when, ETag=etag(status), Size=status.st_size)
        body += f"<Contents>{tags}</Contents>"
    for key in (x for x in page if x.endswith("/")):
        body += f"<CommonPrefixes>{_tags(Prefix=key)}</CommonPrefixes>"
    return _document("ListBucketResult", body)


def _keys(folder, prefix, delimiter):
    """With a delimiter, a folder stands for the files in it. As in S3, none is empty."""
    parent, slash, _ = prefix.rpartition("/")
    for entry in list(os.scandir(folder / parent)) if (folder / parent).is_dir() else ():
        if not (key := parent + slash + entry.name).startswith(prefix):
            continue
        if entry.is_file():
            yield key
        elif not delimiter:
            yield from _keys(folder, f"{key}/", "")
        elif any(_keys(folder, f"{key}/", "")):
            yield f"{key}/"


def _tags(**values):
    return "".join(f"<{name}>{escape(str(value))}</{name}>" for name, value in values.items())


def _document(root, body):
    return f'<?xml version="1.0" encoding="UTF-8"?><{root}>{body}</{root}>'.encode()
