//! Starts Kafka's JVMs quickly, from files that are made once and kept beside the jars.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::builder::{KafkaBuilder, USERS};
use crate::background::blocking;
use crate::scratch::copy_folder;
use crate::{Output, PASSWORD, Tool};

/// Less compiling and fewer threads: slower at its peak, but much cheaper to start.
const QUICK: [&str; 5] =
    ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xms128m", "-Xmx512m"];

/// How a broker's JVM runs.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Jvm {
    #[default]
    Quick,
    /// Writes the archive of classes that `Quick` starts from.
    Recording,
    Untuned,
}

/// Change the number when the contents change, so that old copies are not used.
fn prepared(name: &str) -> PathBuf {
    Tool::Kafka.path().join("prepared-1").join(name)
}

pub(super) fn command(jvm: Jvm, class: &str) -> Command {
    let mut command = Tool::Java.command();
    let archive = prepared("classes.jsa");
    match jvm {
        Jvm::Quick => command.args(QUICK).arg(format!("-XX:SharedArchiveFile={}", archive.display())),
        Jvm::Recording => command.args(QUICK).arg(format!("-XX:ArchiveClassesAtExit={}", archive.display())),
        Jvm::Untuned => command.args(["-Xms1g", "-Xmx1g"]),
    };
    command.arg("-Dlog4j2.level=INFO").arg("-cp").arg(Tool::Kafka.path().join("libs/*")).arg(class);
    command
}

/// Makes the formatted storage and the class archive, unless an earlier run has.
pub(super) async fn prepare() {
    let done = prepared("done");
    if done.exists() {
        return;
    }
    let _lock = blocking(|| {
        let lock = File::create(Tool::Kafka.path().join("lock")).expect("create a lock beside Kafka's jars");
        lock.lock().map(|()| lock).expect("lock Kafka's folder")
    })
    .await;
    if done.exists() {
        return;
    }
    let _ = fs::remove_dir_all(prepared(""));
    fs::create_dir(prepared("")).expect("create a folder beside Kafka's jars");
    format_template().await;
    let kafka = KafkaBuilder::default().launch(Jvm::Recording).await;
    kafka.create_topic("warm-up", 1).await;
    kafka.produce("warm-up", "message").await;
    kafka.read("warm-up").await;
    kafka.node(0).terminate().await;
    fs::write(done, "").expect("mark Kafka as prepared");
}

async fn format_template() {
    let config = format!(
        "process.roles=controller\nnode.id=0\ncontroller.quorum.voters=0@127.0.0.1:1\n\
         listeners=CONTROLLER://127.0.0.1:1\ncontroller.listener.names=CONTROLLER\nlog.dirs={}\n",
        prepared("storage").display(),
    );
    fs::write(prepared("format.properties"), config).expect("write Kafka's settings");
    let mut command = command(Jvm::Untuned, "kafka.tools.StorageTool");
    command.args(["format", "-t", "unstale-dev-cluster-00", "-c"]).arg(prepared("format.properties"));
    for user in USERS {
        for bits in [256, 512] {
            command.args(["--add-scram", &format!("SCRAM-SHA-{bits}=[name={user},password={PASSWORD}]")]);
        }
    }
    Output::of(command).await.expect_success();
}

/// Makes `storage` that of a new node, without the JVM that formatting would take.
pub(super) fn format(storage: &Path, node: usize) {
    let _ = fs::remove_dir_all(storage);
    fs::create_dir(storage).expect("create Kafka's storage");
    copy_folder(&prepared("storage"), storage);
    let path = storage.join("meta.properties");
    let template = fs::read_to_string(&path).expect("read meta.properties");
    // The broker makes up a directory id where there is none.
    let kept =
        template.lines().filter(|line| !line.starts_with("node.id=") && !line.starts_with("directory.id="));
    fs::write(&path, format!("{}\nnode.id={node}\n", kept.collect::<Vec<_>>().join("\n"))).expect("write it");
}
