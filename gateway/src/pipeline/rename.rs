//! On `/mcp`: the server's own names on the way in, and the merged ones on the way out.

use std::borrow::Cow;

use mcpgate_policy::json::{Edits, Json, quote};

use super::link::{Asked, Link};
use crate::{
    endpoint::names,
    outcome::Refusal,
    protocol::{Message, Method},
};

impl Link {
    /// `public` without its server's part. A tool's alias takes the catalog as well.
    pub fn own_name<'a>(&self, public: &'a str) -> &'a str {
        self.route.is_merged.then(|| names::split(public)).flatten().map_or(public, |(_, own)| own)
    }

    /// `None` for a URI of another server.
    pub fn own_uri<'a>(&self, public: &'a str) -> Option<Cow<'a, str>> {
        if !self.route.is_merged {
            return Some(public.into());
        }
        names::split_uri(public)
            .filter(|(server, _)| *server == &*self.server.name)
            .map(|(_, own)| own.into())
    }

    /// `own` as the client knows it. `merge` is one of the functions of [`names`].
    pub fn public(&self, own: &str, merge: fn(&str, &str) -> String) -> String {
        if self.route.is_merged { merge(&self.server.name, own) } else { own.into() }
    }

    /// Puts in the request the name that it was authorized under.
    pub fn use_own_name(
        &self,
        request: &Message,
        asked: &Asked,
        edits: &mut Edits,
    ) -> Result<(), Refusal> {
        let name = match request.method.subject() {
            _ if !self.route.is_merged => None,
            Some("taskId") => None,
            Some(field) => request.field(field)?,
            None if request.method == Method::Complete => {
                request.path(&["ref", if asked.is_about_resource { "uri" } else { "name" }])?
            }
            None => None,
        };
        name.into_iter().for_each(|name| edits.replace(name, quote(&asked.subject)));
        Ok(())
    }

    /// For one entry of the list of `method` that is shown.
    pub fn rename_entry(&self, entry: Json<'_>, method: Method, edits: &mut Edits) {
        match method {
            Method::ListTools => {
                self.rename(entry.get("name"), names::tool, edits);
                self.rename_app(entry, edits);
            }
            Method::ListPrompts => self.rename(entry.get("name"), names::joined, edits),
            Method::ListResources => self.rename(entry.get("uri"), names::uri, edits),
            Method::ListTemplates => self.rename(entry.get("uriTemplate"), names::uri, edits),
            _ => {}
        }
    }

    /// For the resources that a result or notification holds or points to.
    pub fn rename_resources(&self, message: &Message, edits: &mut Edits) {
        let Some(content) = message.content().filter(|_| self.route.is_merged) else { return };
        let read = content
            .get("contents")
            .into_iter()
            .flat_map(Json::items)
            .chain((message.method == Method::ResourceUpdated).then_some(content));
        // A client may fetch a link to the web itself.
        let is_web = |block: &Json<'_>| {
            block
                .get("uri")
                .and_then(Json::as_str)
                .is_some_and(|uri| uri.starts_with("https://") || uri.starts_with("http://"))
        };
        let linked = message
            .content_blocks()
            .filter(|block| !is_web(block))
            .map(|block| block.get("resource").unwrap_or(block));
        read.chain(linked).for_each(|resource| self.rename(resource.get("uri"), names::uri, edits));
        self.rename_app(content, edits);
    }

    fn rename_app(&self, holder: Json<'_>, edits: &mut Edits) {
        let Some(meta) = holder.get("_meta") else { return };
        for uri in [meta.get("ui").and_then(|ui| ui.get("resourceUri")), meta.get("ui/resourceUri")]
        {
            self.rename(uri, names::uri, edits);
        }
    }

    /// What is edited is not masked, so a name that holds a secret is left for the redactor.
    fn rename(&self, value: Option<Json<'_>>, merge: fn(&str, &str) -> String, edits: &mut Edits) {
        let Some((value, own)) =
            value.filter(|_| self.route.is_merged).and_then(|value| Some((value, value.as_str()?)))
        else {
            return;
        };
        if matches!(self.redactor().mask_text(&own), Cow::Borrowed(_)) {
            edits.replace(value, quote(&merge(&self.server.name, &own)));
        }
    }
}
