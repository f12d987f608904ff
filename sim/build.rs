//! Elaborates each profile, runs Verilator on it, and compiles the model.
//!
//! `TIDEWIRE_PROFILES=1g,100g` builds only those, which shortens the wait after a gateware edit.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use tidewire_hdl::rtl::Design;
use tidewire_spec::Profile;

const SHIM: &str = include_str!("src/card/shim.cpp");
const VERILATOR_FLAGS: &str = "--cc -O3 -Wall -Wno-DECLFILENAME --x-initial unique --x-assign fast --trace-vcd \
    --trace-max-width 1024 --timescale 1ns/1ns --inline-mult 0 --top-module tidewire --Mdir .";

fn main() {
    println!("cargo::rerun-if-changed=src/card/shim.cpp");
    println!("cargo::rerun-if-env-changed=TIDEWIRE_PROFILES");
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let wanted = env::var("TIDEWIRE_PROFILES").ok();
    let profiles = Profile::ALL.into_iter().filter(|profile| {
        wanted.as_ref().is_none_or(|names| names.split(',').any(|name| name == profile.name))
    });
    let include =
        Path::new(run(Command::new("verilator").args(["--getenv", "VERILATOR_ROOT"])).trim())
            .join("include");
    // Tests, the release build and clippy all share the compiled models.
    let cache = out.ancestors().nth(4).unwrap().join("models");

    let (mut library, mut table) = (compiler(&include), String::new());
    thread::scope(|scope| {
        let builds: Vec<_> = profiles
            .map(|profile| {
                (
                    profile.name,
                    scope.spawn({
                        let (include, cache) = (&include, &cache);
                        move || model(&profile, include, cache)
                    }),
                )
            })
            .collect();
        for (name, build) in builds {
            let (design, objects) = build.join().unwrap();
            let ports: Vec<_> = design.ports.iter().map(|port| (&port.name, port.width)).collect();
            let declaration =
                format!("unsafe extern \"C\" {{ static tidewire_{name}: Functions; }}");
            table += &format!(
                "Built {{ profile: {name:?}, ports: &{ports:?}, functions: {{ {declaration} &raw const tidewire_{name} }} }},\n"
            );
            library.objects(objects);
        }
    });
    library.file(include.join("verilated_threads.cpp")).compile("tidewire_models");
    fs::write(out.join("models.rs"), format!("&[{table}]")).unwrap();
}

fn run(command: &mut Command) -> String {
    let done =
        command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; build with ./x"));
    assert!(done.status.success(), "{command:?}\n{}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8_lossy(&done.stdout).into()
}

fn compiler(include: &Path) -> cc::Build {
    let mut build = cc::Build::new();
    build
        .cpp(true)
        .std("c++17")
        .debug(false)
        .opt_level(1)
        .warnings(false)
        .includes([include, &include.join("vltstd")]);
    build
}

/// Returns the design and its object files, which are compiled again only if it has changed.
fn model(profile: &Profile, include: &Path, cache: &Path) -> (Design, [PathBuf; 2]) {
    let design = tidewire_hdl::card_to_simulate(profile);
    let mut hasher = DefaultHasher::new();
    (&design.verilog, include_str!("build.rs"), SHIM, include).hash(&mut hasher);
    let (folder, stamp) = (cache.join(profile.name), format!("{:x}", hasher.finish()));
    let objects = ["fast.o", "slow.o"].map(|name| folder.join(name));
    fs::create_dir_all(cache).unwrap();
    let lock = fs::File::create(folder.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if folder.join(&stamp).exists() {
        return (design, objects);
    }

    _ = fs::remove_dir_all(&folder);
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("tidewire.sv"), &design.verilog).unwrap();
    fs::write(
        folder.join("ram.vlt"),
        "`verilator_config\npublic_flat_rd -module \"*control*memory\" -var \"ram\"\n",
    )
    .unwrap();
    let class = format!("V{}", profile.name);
    run(Command::new("verilator")
        .current_dir(&folder)
        .args(VERILATOR_FLAGS.split_whitespace())
        .args(["--prefix", &class, "ram.vlt", "tidewire.sv"]));

    // What runs in every cycle is one unit and is optimised. Start-up and tracing are the other.
    let places: String =
        design.ports.iter().map(|port| format!("&model->{},", port.name)).collect();
    let shim = format!(
        "#include \"{class}.h\"\n#define MODEL {class}\n#define FUNCTIONS tidewire_{}\n#define PORTS {places}\n{SHIM}",
        profile.name
    );
    let mut units = [shim, String::new()];
    for name in
        fs::read_dir(&folder).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap())
    {
        if name.ends_with(".cpp") {
            units[usize::from(name.contains("Slow") || name.contains("Trace"))] +=
                &format!("#include \"{name}\"\n");
        }
    }
    for ((unit, object), level) in units.iter().zip(&objects).zip(["-O1", "-O0"]) {
        fs::write(object.with_extension("cc"), unit).unwrap();
        let mut compile = compiler(include).get_compiler().to_command();
        run(compile.args([level, "-c", "-o"]).arg(object).arg(object.with_extension("cc")));
    }
    fs::write(folder.join(stamp), "").unwrap();
    (design, objects)
}
