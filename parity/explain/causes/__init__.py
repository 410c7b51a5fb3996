"""The units that name a cause. To add one, add an entry to the table of the module where it belongs:

- `folder`: an edit to a copy of the folder makes the mismatch vanish.
- `pipeline`: putting one part of the pipeline back does.
- `templates`: another chat template, or another argument to it, does. It also explains assistant masks.
- `conversions`: a tokenizer that was converted for llama.cpp lacks a rule of the model's, or adds one.
- `reshapings`: that change to a request gives the server's IDs. `request_layer` searches for them.
- `serving`: dropping one of the server's flags, or another renderer, does.
  It also explains the nulls that Parquet pads a chat with, which no client sends.
- `apis`: a chat with the change that the Responses or the Messages API makes gets that API's IDs.
- `images`: opening an image otherwise, or another setting of the processor, does.
- `other_servers`: SGLang, llama.cpp or a wrapper changes a chat, or does not run its template.
- `counts`: a change makes the reference give the token counts of a server that tells no IDs.
- `rewrites`: taking something out of the input does.
- `logs`: a change to the request makes the reference give the IDs that a server logged.
- `streams`: it is a known fault of streaming decode.
"""
