//! Task ids. A server that sees one credential for all callers cannot keep their tasks apart, so
//! each id is sealed with its owner and with the tool that the rules go by.

use mcpgate_policy::{
    json::{Edits, Json, quote},
    rules::{Arguments, Target},
};
use serde_json::{Value, json};

use super::{
    authorize::not_found,
    handles::list,
    link::{Asked, Link},
};
use crate::{
    cluster::Purpose,
    endpoint::names,
    observe::Record,
    outcome::{Reason, Refusal},
    polling::apart,
    protocol::{Message, Method, Shape, meta},
};

impl Link {
    pub async fn open_tasks(
        &self,
        message: &Message,
        edits: &mut Edits,
        record: &mut Record,
    ) -> Result<(), Refusal> {
        if message.method.subject() == Some("taskId") {
            self.require_tasks_extension()?;
            if let Some(sealed) = message.field("taskId")? {
                apart(|| self.open_task(sealed, edits, record)).await?;
            }
        }
        if let Some(sealed) = related_task(message)? {
            // Outside a request it may name a task that the client runs itself.
            let opened = apart(|| self.open_task(sealed, edits, record)).await;
            opened.or_else(
                |refusal| if message.shape == Shape::Request { Err(refusal) } else { Ok(()) },
            )?;
        }
        if let Some(ids) = watched_tasks(message, Method::Listen)? {
            let mut refused = Vec::new();
            for sealed in ids.items() {
                refused.push(apart(|| self.open_task(sealed, edits, record)).await.is_err());
            }
            let mut refused = refused.into_iter();
            edits.retain(ids, |_, _| refused.next() == Some(false));
        }
        Ok(())
    }

    /// Says whether the message may be delivered: news of a task is for its owner only.
    pub fn seal_tasks(
        &self,
        message: &Message,
        answered: Option<&Asked>,
        edits: &mut Edits,
    ) -> Result<bool, Refusal> {
        let method = answered.map_or(message.method, |asked| asked.method);
        if let Some(asked) = answered.filter(|asked| asked.method.is_call())
            && let Some(created) = self.created_task(message)?
        {
            let tool = (asked.method == Method::CallTool).then_some(&asked.subject);
            let id = created.as_str().unwrap_or_default();
            // With its server's name in front, `/mcp` can tell where it belongs.
            let sealed = names::joined(
                &self.server.name,
                &self.seal(Purpose::Task, [b"", b""], json!([id, tool]).to_string().as_bytes()),
            );
            edits.replace(created, quote(&sealed));
            self.gateway.lasting.ongoing.tasks.insert(self.key(id.as_bytes()), sealed);
        }
        self.name_task(related_task(message)?, edits);
        if let Some(ids) = watched_tasks(message, Method::Acknowledged)? {
            edits.retain(ids, |id, edits| self.name_task(Some(id), edits));
        }
        Ok(match method {
            Method::TaskStatus | Method::TaskChanged => {
                self.name_task(message.field("taskId")?, edits)
            }
            Method::GetTask | Method::CancelTask | Method::UpdateTask if answered.is_some() => {
                self.name_task(message.field("taskId")?, edits);
                true
            }
            _ => true,
        })
    }

    /// Puts the id that the caller knows in place of the server's, if the task is the caller's.
    pub fn name_task(&self, id: Option<Json<'_>>, edits: &mut Edits) -> bool {
        let sealed = id
            .and_then(Json::as_str)
            .and_then(|id| self.gateway.lasting.ongoing.tasks.get(self.key(id.as_bytes())));
        id.zip(sealed).map(|(id, sealed)| edits.replace(id, quote(&sealed))).is_some()
    }

    /// The server's id for a task, and the tool that made it.
    pub fn unseal_task(&self, sealed: &str) -> Option<(String, Option<String>)> {
        serde_json::from_slice(&self.open(Purpose::Task, [b"", b""], names::split(sealed)?.1)?).ok()
    }

    async fn open_task(
        &self,
        sealed: Json<'_>,
        edits: &mut Edits,
        record: &mut Record,
    ) -> Result<(), Refusal> {
        let text = sealed.as_str().unwrap_or_default();
        let (id, tool) = self.unseal_task(&text).ok_or_else(|| not_found(Method::GetTask, ""))?;
        let catalog = self.server.catalogs.get(&self.route, record.started).await?;
        let target = tool.as_deref().map_or(Target::WholeServer, |name| {
            let listed = catalog.get(name).and_then(|listed| listed.verdict.as_ref().ok());
            listed.map_or(Target::Tool { name, annotations: &Value::Null }, |tool| tool.target())
        });
        self.decide(target, Arguments::Any, record)
            .inspect_err(|_| record.name.clone_from(&tool))?;
        self.gateway.lasting.ongoing.tasks.insert(self.key(id.as_bytes()), text.into());
        edits.replace(sealed, quote(&id));
        Ok(())
    }

    fn created_task<'a>(&self, answer: &'a Message) -> Result<Option<Json<'a>>, Refusal> {
        if answer.shape != Shape::Result {
            return Ok(None);
        }
        if self.has_sessions() {
            return answer.path(&["task", "taskId"]);
        }
        if answer.field("resultType")?.is_some_and(|kind| kind.is_str("task")) {
            answer.field("taskId")
        } else {
            Ok(None)
        }
    }

    fn require_tasks_extension(&self) -> Result<(), Refusal> {
        let capabilities: Value =
            serde_json::from_slice(&self.route.dialect.capabilities).unwrap_or_default();
        if self.has_sessions()
            || capabilities
                .get("extensions")
                .and_then(|all| all.get(meta::TASKS_EXTENSION))
                .is_some()
        {
            return Ok(());
        }
        let required =
            json!({ "requiredCapabilities": { "extensions": { meta::TASKS_EXTENSION: {} } } });
        Err(Reason::MissingCapability
            .because("The request must declare the tasks extension.")
            .with_data(Some(required)))
    }
}

fn related_task(message: &Message) -> Result<Option<Json<'_>>, Refusal> {
    message.path(&["_meta", meta::RELATED_TASK, "taskId"])
}

fn watched_tasks(message: &Message, method: Method) -> Result<Option<Json<'_>>, Refusal> {
    if message.method == method {
        message.path(&["notifications", "taskIds"])?.map(list).transpose()
    } else {
        Ok(None)
    }
}
