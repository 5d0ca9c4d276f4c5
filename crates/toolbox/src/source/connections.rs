use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use meshling_carrier::CarrierError;
use meshling_connections::Connections;

use super::{Notice, Source};
use crate::{
    Error, Group,
    group::{Kind, connect},
};

/// Each server's tools are `<id>__<tool>`, and each remote agent is `<id>__ask`.
impl Source for Connections {
    fn name(&self) -> String {
        "workspace".into()
    }

    fn groups(&self) -> BoxStream<'_, Result<Group, Error>> {
        let config = self.credentials().workspace().config();
        let acting_for = |user: Option<std::sync::Arc<str>>, all: &Self| {
            user.map_or_else(|| all.clone(), |user| all.as_user(&user))
        };
        let group = |id: &str, kind| Group::new(&format!("workspace:{id}"), id, kind);

        let servers = config.servers().iter().map(|server| {
            let (all, id) = (self.clone(), server.id.clone());
            let connect = connect(move |user, _| {
                let (connections, id) = (acting_for(user, &all), id.clone());
                async move { Ok(connections.mcp(&id).await.map_err(CarrierError::from)?) }
            });
            let is_personal = config.is_per_user(server);
            // Tools that one endpoint listed must not be kept for another.
            let stamp = format!("{:?}", (&server.endpoint, &server.command, is_personal));
            let login_command = server
                .endpoint
                .as_ref()
                .map(|_| self.credentials().workspace().login_command(&server.id));
            Group { is_personal, stamp, login_command, ..group(&server.id, Kind::Mcp(connect)) }
        });
        let agents = config.skills().iter().filter(|skill| skill.agent.is_some()).map(|skill| {
            let (all, id) = (self.clone(), skill.id.clone());
            let connect =
                connect(move |user, _| std::future::ready(Ok(acting_for(user, &all).agent(&id))));
            let agent =
                group(&skill.id, Kind::Agent { description: skill.description.clone(), connect });
            Group { key: format!("workspace:skills/{}", skill.id).into(), ..agent }
        });
        stream::iter(servers.chain(agents).map(Ok).collect::<Vec<_>>()).boxed()
    }

    fn changes(&self) -> BoxStream<'static, Notice> {
        let edits = self.credentials().workspace().watch();
        stream::unfold(edits, |mut edits| async {
            edits.changed().await.ok().map(|()| (Notice::default(), edits))
        })
        .boxed()
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Self::close(self).boxed()
    }
}
