//! Builds the firmware for RV32IC, with `core` from source, and flattens it into an image.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use object::{Object, ObjectSegment};
use tidewire_spec::registers::RESET_VECTOR;

const TARGET: &str = "riscv32i-unknown-none-elf";
/// The RAM from here on holds the firmware's bookkeeping, which grows with the profile, the event
/// ring, which takes what is left, and the neighbour map. Any higher, and `1g`'s ring would be halved.
const STACK_TOP: usize = 0x10c00;
/// The link fails if the program leaves less for the stack. `main` alone takes 8 KiB, for all its state,
/// and the deepest calls 2 KiB more.
const STACK_BYTES: usize = (10 << 10) + 512;

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap();
    for source in ["firmware/src", "firmware/Cargo.toml", "spec/src", "Cargo.toml"] {
        println!("cargo::rerun-if-changed={}", root.join(source).display());
    }

    let mut script = format!(
        "MEMORY {{ RAM : ORIGIN = {RESET_VECTOR}, LENGTH = {} }}\n",
        STACK_TOP - RESET_VECTOR
    );
    for region in ["TEXT", "RODATA", "DATA", "BSS", "HEAP", "STACK"] {
        script += &format!("REGION_ALIAS(\"REGION_{region}\", RAM);\n");
    }
    script += &format!("_hart_stack_size = {STACK_BYTES};\n");
    fs::write(out.join("memory.x"), script).unwrap();

    let flags = [
        // With `relax` the linker shortens calls, which saves 2 KiB.
        "-Ctarget-feature=+c,+relax".into(),
        // Shares repeated runs of instructions, which saves 1 KiB.
        "-Cllvm-args=-enable-machine-outliner".into(),
        "-Zunstable-options".into(),
        "-Cpanic=immediate-abort".into(),
        format!("-L{}", out.display()),
        "-Clink-arg=-Tmemory.x".into(),
        "-Clink-arg=-Tlink.x".into(),
        "-Clink-arg=-Tdefmt.x".into(),
    ];
    let status = Command::new(env::var_os("CARGO").unwrap())
        .current_dir(root)
        .args([
            "build",
            "--quiet",
            "--package=tidewire-firmware",
            "--features=card",
            "--profile=firmware",
        ])
        .args([
            "-Zbuild-std=core",
            "-Zbuild-std-features=optimize_for_size",
            "--target",
            TARGET,
            "--target-dir",
        ])
        .arg(out.join("target"))
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env("RUSTC_BOOTSTRAP", "1")
        .env("DEFMT_LOG", "tidewire_firmware=info,firmware=info")
        .env("SMOLTCP_IFACE_NEIGHBOR_CACHE_COUNT", "4")
        .env("SMOLTCP_IFACE_MAX_ADDR_COUNT", "1")
        .env("SMOLTCP_IFACE_MAX_ROUTE_COUNT", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .status()
        .unwrap();
    assert!(status.success(), "the firmware did not build; it needs rust-src, which ./x provides");

    let elf = fs::read(out.join("target").join(TARGET).join("firmware/firmware")).unwrap();
    let mut image = vec![];
    for segment in object::File::parse(&*elf).unwrap().segments() {
        let bytes = segment.data().unwrap();
        // The first segment is only the ELF header.
        if !bytes.is_empty() && segment.address() as usize >= RESET_VECTOR {
            image.resize(segment.address() as usize - RESET_VECTOR, 0);
            image.extend(bytes);
        }
    }
    fs::write(out.join("firmware.bin"), image).unwrap();
    fs::write(out.join("firmware.elf"), elf).unwrap();
}
