//! A model's own way to write a conversation, and to end a reply.

use layers_core::prelude::*;
use minijinja::Environment;
use serde_json::{Value, json};
use tokenizers::Tokenizer;

use super::files;

#[derive(serde::Serialize)]
pub struct Message {
    pub role: &'static str,
    pub content: String,
}

pub struct Template {
    environment: Environment<'static>,
    /// Such as `bos_token`.
    variables: Value,
    pub stops: Vec<u32>,
}

impl Template {
    pub fn of(hub: &Hub, tokenizer: &Tokenizer) -> Result<Self> {
        let read =
            |name| hub.optional_file(name)?.map_or(Ok(Value::Null), |path| files::read_json::<Value>(&path));
        let config = read("tokenizer_config.json")?;
        let named =
            config["chat_template"].as_array().and_then(|all| all.iter().find(|it| it["name"] == "default"));
        let source = match (
            hub.optional_file("chat_template.jinja")?,
            named.map_or(&config["chat_template"], |it| &it["template"]),
        ) {
            (Some(path), _) => files::read_text(&path)?,
            (None, Value::String(source)) => source.clone(),
            _ => {
                return Err(Error::other(
                    "the model has no chat template; take its Instruct or Chat version",
                ));
            }
        };
        // Templates are written for Jinja as `transformers` sets it up, with Python's methods on text.
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment.set_fuel(Some(10_000_000));
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        let raise =
            |why: String| Err::<(), _>(minijinja::Error::new(minijinja::ErrorKind::InvalidOperation, why));
        environment.add_function("raise_exception", raise);
        environment.add_template_owned("the chat template", source).map_err(Error::other)?;

        let token =
            |name: &str| config[name].as_str().or(config[name]["content"].as_str()).unwrap_or_default();
        let mut stops = Vec::from_iter(tokenizer.token_to_id(token("eos_token")));
        for ids in
            [read("generation_config.json")?, read(files::CONFIG)?].map(|it| it["eos_token_id"].clone())
        {
            let ids = ids.as_array().cloned().unwrap_or_else(|| vec![ids]);
            stops.extend(ids.iter().filter_map(|it| u32::try_from(it.as_u64()?).ok()));
        }
        let variables = json!({ "bos_token": token("bos_token"), "eos_token": token("eos_token"), "add_generation_prompt": true });
        Ok(Self { environment, variables, stops })
    }

    /// The tokens that ask for the next reply. What looks like a special token in a message stays text.
    pub fn prompt(&self, messages: &[Message], tokenizer: &Tokenizer) -> Result<Vec<u32>> {
        let specials = tokenizer.get_added_tokens_decoder();
        // A word joiner shows as nothing, and keeps the tokenizer from finding the token.
        let defuse = |text: String, special: &str| match special.char_indices().nth(1) {
            Some((at, _)) => text.replace(special, &[&special[..at], &special[at..]].join("\u{2060}")),
            None => text,
        };
        let plain = |it: &Message| Message {
            content: specials
                .values()
                .filter(|it| it.special)
                .map(|it| &it.content[..])
                .fold(it.content.clone(), defuse),
            ..*it
        };
        let mut variables = self.variables.clone();
        variables["messages"] = json!(Vec::from_iter(messages.iter().map(plain)));
        let text = self
            .environment
            .get_template("the chat template")
            .and_then(|it| it.render(variables))
            .map_err(Error::other)?;
        Ok(tokenizer.encode(text, false).map_err(Error::other)?.get_ids().to_vec())
    }
}
