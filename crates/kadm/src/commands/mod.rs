//! One module for each command.

mod agent;
mod apply;
mod assets;
mod certs;
mod change;
mod config;
mod etcd;
mod init;
mod invitation;
mod join;
mod node;
mod plan;
mod render;
mod renew;
mod reset;
mod selfhost;
mod show;
mod status;
mod this;
mod token;
mod upgrade;
mod version;

use kadm_engine::{Error, Result};

use crate::{Outcome, cli, inventory::Located, phases, session::Session};

/// The `apiVersion` of the objects that kubeadm prints.
const OUTPUT_VERSION: &str = "output.kubeadm.k8s.io/v1alpha3";

pub async fn run(session: &mut Session) -> Result<Outcome> {
    session.console.check_format(&session.args)?;
    let path = session.args.path.clone();
    if path == ["plan"] {
        return plan::run(session).map(|()| Outcome::Done);
    }
    session.located = Located::read(session).await?;
    match path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["status"] => return status::run(session).await,
        ["init"] => init::run(session, init::Selection::Whole).await,
        ["init", "phase", ref words @ ..] => {
            init::run(session, init::Selection::Steps(phases::named(phases::INIT, words))).await
        }
        ["phase", "selfhost"] => selfhost::run(session).await,
        ["phase", name] => {
            let phase = phases::Phase::ALL.into_iter().find(|phase| phase.name() == name);
            init::run(
                session,
                init::Selection::Phase(phase.ok_or_else(|| Error::input(format!("there is no phase {name}")))?),
            )
            .await
        }
        ["join"] => join::run(session, None).await,
        ["join", "phase", ref words @ ..] => join::run(session, Some(phases::named(phases::JOIN, words))).await,
        ["reset"] => reset::run(session, None).await,
        ["reset", "phase", ref words @ ..] => reset::run(session, Some(phases::named(phases::RESET, words))).await,
        ["apply"] => apply::run(session).await,
        ["upgrade", "plan"] => upgrade::plan::plan(session).await,
        ["upgrade", "diff"] => upgrade::plan::diff(session).await,
        ["upgrade", command, ref words @ ..] => {
            let (scope, table) = match command {
                "apply" => (upgrade::Scope::Cluster, phases::UPGRADE_APPLY),
                _ => (upgrade::Scope::Node, phases::UPGRADE_NODE),
            };
            upgrade::run(session, scope, words.split_first().map(|(_, words)| phases::named(table, words))).await
        }
        ["etcd", "snapshot"] => etcd::snapshot(session).await,
        ["etcd", "restore"] => etcd::restore::run(session).await,
        ["etcd", "defrag"] => etcd::defrag(session).await,
        ["certs", "renew", name] => renew::run(session, name).await,
        ["recover"] => selfhost::recover(session).await,
        ["render"] => render::run(session).await,
        ["token", "create"] => token::create(session).await,
        ["token", "delete"] => token::delete(session).await,
        ["token", "generate"] => token::generate(session),
        ["token", "list"] => token::list(session).await,
        ["config", "images", "import"] => config::import_images(session).await,
        ["config", "images", "list"] => config::list_images(session).await,
        ["config", "images", "pull"] => config::pull_images(session).await,
        ["config", "migrate"] => config::migrate(session).await,
        ["config", "print", what] => config::print_defaults(session, what).await,
        ["config", "schema"] => {
            session.console.print(&format!("{:#}\n", kadm_config::json_schema()));
            Ok(())
        }
        ["config", "validate"] => config::validate(session),
        ["certs", "certificate-key"] => certs::certificate_key(session),
        ["certs", "check-expiration"] => certs::check_expiration(session).await,
        ["certs", "generate-csr"] => certs::generate_csr(session).await,
        ["kubeconfig", "user"] => certs::user(session).await,
        ["node", "remove"] => node::remove(session).await,
        ["discovery-service"] => kadm_discovery::service::serve(session.args.required("server")?).await,
        ["agent"] => kadm_agent::serve(crate::chores::run).await,
        ["agent", "prepare"] => crate::chores::before_the_kubelet().await,
        ["agent", verb] => agent::pause(session, verb == "pause").await,
        ["version"] => version::run(session).await,
        ["completion"] => version::completion(session),
        ["manual"] => {
            session.console.print(&format!("{}\n", serde_json::json!(cli::manual::pages())));
            Ok(())
        }
        ["reference"] => {
            session.console.print(&cli::reference::markdown());
            Ok(())
        }
        _ => Err(Error::input(format!("there is no command `{}`", path.join(" ")))),
    }
    .map(|()| Outcome::Done)
}
