use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use crate::batch::{self, Frame};
use crate::decode::Decoder;
use crate::document::{Document, ModelSection};
use crate::fast::{CHUNK, Encoder};
use crate::layout::Processors;
use crate::model::Model;
use crate::pages::Pages;
use crate::pipeline::Pipeline;
use crate::{Batch, Error, Layout, LiveToken, Result, Text, TokenId, TracedToken, Truncation, trace};

const MAX_FILE_BYTES: usize = 1 << 30;

/// The options of one call to encode. Start from `..Default::default()`, since more may be added.
#[derive(Clone, Copy, Default)]
pub struct EncodeOptions {
    /// Add the post-processor's tokens, such as BOS.
    pub add_special_tokens: bool,
    /// Treat special tokens in the text as ordinary text.
    pub split_special_tokens: bool,
}

/// A loaded `tokenizer.json`. It never changes, and any number of threads may use it at once.
pub struct Tokenizer {
    pub(crate) encoder: Encoder,
    decoder: Decoder,
    processors: Processors,
    /// The IDs around a text, without and with special tokens, if the file does no more than add those.
    frames: [Option<[Vec<TokenId>; 2]>; 2],
    document: Document<()>,
}

fn check_size(bytes: u64) -> Result<usize> {
    let too_large = || Error::Malformed("the file is over the limit of 1 GiB".into());
    usize::try_from(bytes).ok().filter(|&bytes| bytes <= MAX_FILE_BYTES).ok_or_else(too_large)
}

impl Tokenizer {
    /// Loads a `tokenizer.json`.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let mut file = File::open(path)?;
        let mut bytes = Pages::zeroed(check_size(file.metadata()?.len())?);
        file.read_exact(&mut bytes)?;
        let json =
            simdutf8::basic::from_utf8(&bytes).map_err(|_| Error::Malformed("not valid UTF-8".into()))?;
        let parsed = Document::parse(json)?;
        bytes.recycle();
        Self::new(parsed, None)
    }

    /// Loads the contents of a `tokenizer.json`.
    pub fn from_json(json: &str) -> Result<Self> {
        check_size(json.len() as u64)?;
        Self::new(Document::parse(json)?, None)
    }

    /// Loads the JSON of a running `tokenizers.Tokenizer`. `live` holds what that JSON leaves out.
    #[doc(hidden)]
    pub fn from_live_json(json: &str, live: &[LiveToken]) -> Result<Self> {
        check_size(json.len() as u64)?;
        Self::new(Document::parse(json)?, Some(live))
    }

    fn new((section, document): (ModelSection, Document<()>), live: Option<&[LiveToken]>) -> Result<Self> {
        let (model, merges) = Model::new(section, live.is_some())?;
        let encoder =
            Encoder::new(Pipeline::new(&document, live.unwrap_or_default(), &model.vocab)?, model, &merges);
        let decoder = Decoder::new(&document.decoder, &encoder)?;
        let processors = Processors::new(&document.post_processor)?;
        let unlimited = document.truncation.is_none() && document.padding.is_none();
        let frames = [false, true].map(|add_special| {
            Layout::new(&processors, (0, None), add_special, None, false).ok()?.frame().filter(|_| unlimited)
        });
        Ok(Self { encoder, decoder, processors, frames, document })
    }

    /// Returns a `tokenizer.json` that behaves as this one does.
    pub fn to_json(&self) -> String {
        let with_model = |model| serde_json::to_string(&self.document.with_model(model));
        self.encoder.model.to_json().and_then(with_model).expect("it was read from JSON")
    }

    /// Returns one more than the highest ID that the vocabulary or an added token has.
    pub fn id_count(&self) -> usize {
        self.decoder.id_count()
    }

    /// Returns the IDs of a text, truncated and padded if the file says so.
    pub fn encode<'a>(&self, text: impl Into<Text<'a>>, options: EncodeOptions) -> Result<Vec<TokenId>> {
        self.encode_with(text.into(), options, <[TokenId]>::to_vec)
    }

    /// Encodes like `encode`, but lends the IDs, which saves copying them.
    #[inline]
    #[doc(hidden)]
    pub fn encode_with<T>(
        &self,
        text: Text,
        options: EncodeOptions,
        take: impl FnOnce(&[TokenId]) -> T,
    ) -> Result<T> {
        let Some([before, after]) = self.frame(options).filter(|_| text.units() <= CHUNK) else {
            return Ok(take(self.encode_batch(&[text], options)?.ids()));
        };
        self.encoder.with_worker(|worker| {
            worker.push(before);
            worker.encode(&self.encoder, text, false, options.split_special_tokens)?;
            worker.push(after);
            Ok(take(worker.finish(&self.encoder)?.0))
        })
    }

    /// Encodes each text like `encode`, on several threads if there is enough to do.
    pub fn encode_batch(&self, texts: &[Text], options: EncodeOptions) -> Result<Batch> {
        if let Some(frame) = self.frame(options) {
            return batch::encode(&self.encoder, texts, frame, options.split_special_tokens);
        }
        let bare = self.encode_bare(texts, options.split_special_tokens)?;
        let truncation = self.document.truncation.as_ref();
        let lay_out =
            |ids: &[TokenId]| self.lay_out((ids.len(), None), options.add_special_tokens, truncation, false);
        let mut layouts = bare.rows().map(lay_out).collect::<Result<Vec<_>>>()?;
        if let Some(padding) = self.document.padding.clone().map(Arc::new) {
            Layout::pad_all(&mut layouts, &padding)?;
        }
        let mut batch = Batch::with_room_for(texts.len(), layouts.iter().map(Layout::len).sum());
        for (layout, ids) in layouts.iter().zip(bare.rows()) {
            batch.append(&layout.ids([ids, &[]]), &[layout.len()]);
        }
        Ok(batch)
    }

    /// Returns each text's own IDs: no special tokens around them, no truncation and no padding.
    #[doc(hidden)]
    pub fn encode_bare(&self, texts: &[Text], split_special_tokens: bool) -> Result<Batch> {
        batch::encode(&self.encoder, texts, [&[], &[]], split_special_tokens)
    }

    /// Returns a text's own tokens, with their offsets and words: none is added, and none is cut off.
    pub fn trace(&self, text: Text, split_special_tokens: bool) -> Result<Vec<TracedToken>> {
        let Encoder { pipeline, model, .. } = &self.encoder;
        trace::trace(pipeline, model, text.to_utf8(&mut Vec::new())?, split_special_tokens)
    }

    /// Returns what `trace` does, and far sooner, given the text's own IDs.
    #[doc(hidden)]
    pub fn trace_encoded(
        &self,
        text: Text,
        ids: &[TokenId],
        split_special_tokens: bool,
    ) -> Result<Vec<TracedToken>> {
        match self.encoder.place(text.to_utf8(&mut Vec::new())?, ids, split_special_tokens) {
            Some(placed) => Ok(placed),
            None => self.trace(text, split_special_tokens),
        }
    }

    /// Returns a token as the vocabulary spells it, or the text that it matched if it is an added one.
    pub fn spelling<'a>(&'a self, token: &'a TracedToken) -> &'a str {
        token.spelling(&self.encoder.model)
    }

    /// Returns the row that one text or a pair, of so many tokens, is made into.
    #[doc(hidden)]
    pub fn lay_out(
        &self,
        lengths: (usize, Option<usize>),
        add_special_tokens: bool,
        truncation: Option<&Truncation>,
        with_overflow: bool,
    ) -> Result<Layout> {
        Layout::new(&self.processors, lengths, add_special_tokens, truncation, with_overflow)
    }

    /// Decodes IDs into text. IDs that have no token are left out, and bytes that are no UTF-8 become U+FFFD.
    pub fn decode(&self, ids: &[TokenId], skip_special_tokens: bool) -> Result<String> {
        Ok(self.decode_with(ids, skip_special_tokens, &mut Vec::new())?.into_owned())
    }

    /// Decodes like `decode`, but into a buffer that can be used again.
    #[inline]
    #[doc(hidden)]
    pub fn decode_with<'b>(
        &self,
        ids: &[TokenId],
        skip_special_tokens: bool,
        buffer: &'b mut Vec<u8>,
    ) -> Result<Cow<'b, str>> {
        self.decoder.decode(&self.encoder, ids, skip_special_tokens, buffer)
    }

    /// Returns the text that a token adds to a settled [`crate::DecodeStream`], if that is always the same.
    #[inline]
    #[doc(hidden)]
    pub fn plain_text(&self, id: TokenId, skip_special_tokens: bool) -> Option<&str> {
        self.decoder.plain_text(id, skip_special_tokens)
    }

    fn frame(&self, options: EncodeOptions) -> Option<Frame<'_>> {
        self.frames[usize::from(options.add_special_tokens)]
            .as_ref()
            .map(|[before, after]| [&before[..], after])
    }
}
