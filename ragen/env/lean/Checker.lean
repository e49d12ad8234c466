/-
Decides what a list of tactics does to a theorem.

A tactic is data, never source: it is parsed by itself, so it cannot end our block or start a command. Every request
starts from the imported environment, and what it adds is thrown away.
-/
module
import Lean.Elab.Frontend
import Lean.Elab.SyntheticMVars
import Lean.Replay
import Lean.Util.CollectAxioms

namespace RagenChecker
open Lean Elab Meta

structure Request where
  preamble : String
  signature : String
  tactics : Array String
  forbidden : Array String
  heartbeats : Nat
  maxChars : Nat
  deriving FromJson

structure Verdict where
  /-- `proved`, `open`, `rejected`, `exhausted` or `bad_statement`. -/
  status : String
  /-- The open goals, or what went wrong. -/
  text : String := ""
  deriving ToJson

def firstError (log : MessageLog) : Option MessageData :=
  (log.toList.find? (·.severity == .error)).map (·.data)

def parseTactics (text : String) (forbidden : Array String) : CoreM Syntax := do
  let env ← getEnv
  let input := Parser.mkInputContext text "tactic"
  let parser := Parser.andthenFn Parser.whitespace Parser.Tactic.tacticSeq.fn
  let context := { env, options := ← getOptions, currNamespace := ← getCurrNamespace, openDecls := ← getOpenDecls }
  let state := parser.run input context (Parser.getTokenTable env) (Parser.mkParserState text)
  unless state.allErrors.isEmpty do throwError state.toErrorMsg input
  unless input.atEnd state.pos do throwError (state.mkError "a tactic").toErrorMsg input
  let tactics := state.stxStack.back
  if let some word := tactics.find? fun node => node.isAtom && forbidden.contains node.getAtomVal then
    throwError "`{word.getAtomVal}` is not allowed."
  return tactics

def requireStandardAxioms (constant : Name) : CoreM Unit := do
  for name in ← collectAxioms constant do
    unless [``propext, ``Classical.choice, ``Quot.sound].contains name do
      throwError "A proof may not rest on `{name}`."

/-- Looks at every assignment, since the proof term hides a closed goal for as long as its neighbours are open. -/
def requireHonestSoFar : MetaM Unit := do
  let used := (← getMCtx).eAssignment.foldl (fun names _ value => value.foldConsts names (flip NameSet.insert)) {}
  for name in used do requireStandardAxioms name

/-- Has the kernel accept `value`, and again all that the tactics declared, whatever options they ran under. -/
def certify (before : Environment) (claim : ConstantInfo) (value : Expr) : MetaM Unit := do
  if value.hasExprMVar then throwError "No goal is left, but the proof has holes."
  let value := value.replaceLevel fun level => if level.isMVar then some .zero else none
  addDecl <| .thmDecl { name := `_proved, levelParams := claim.levelParams, type := claim.type, value }
  requireStandardAxioms `_proved
  let added := (← getEnv).constants.foldStage2 (s := {}) fun added name info =>
    if before.constants.contains name then added else Std.HashMap.insert added name info
  discard <| before.replay added

def prove (request : Request) (claim : ConstantInfo) : TermElabM Verdict := do
  let before ← getEnv
  -- The claim was declared with `sorry`, under one `fun` for each binder to the left of its colon.
  lambdaTelescope (claim.value! (allowOpaque := true)) fun binders placeholder => do
    let root ← mkFreshExprSyntheticOpaqueMVar (← inferType placeholder)
    let mut goals := [root.mvarId!]
    for text in request.tactics do
      let tactics ← parseTactics text request.forbidden
      let run := Tactic.withoutRecover (Tactic.evalTactic tactics) *> Tactic.getUnsolvedGoals
      goals ← withCurrHeartbeats <| Term.withoutErrToSorry <| Term.withSynthesize <|
        (run { elaborator := .anonymous }).run' { goals }
      if let some error := firstError (← Core.getMessageLog) then throwError error
    withCurrHeartbeats do
      requireHonestSoFar
      if goals.isEmpty then
        certify before claim (← instantiateMVars (← mkLambdaFVars binders (← instantiateMVars root)))
        return { status := "proved" }
      return { status := "open", text := "\n\n".intercalate (← goals.mapM (toString <$> Meta.ppGoal ·)) }

def proveOrExplain (request : Request) (claim : ConstantInfo) : TermElabM Verdict :=
  withOptions (maxHeartbeats.set · request.heartbeats) <|
  withTheReader Core.Context ({ · with maxHeartbeats := request.heartbeats * 1000 }) <|
  tryCatchRuntimeEx (prove request claim) fun error => do
    let message := (firstError (← Core.getMessageLog)).getD error.toMessageData
    return { status := if error.isMaxHeartbeat then "exhausted" else "rejected", text := ← message.toString }

/-- With no compiler, no term that a tactic holds can be run as a program, by `run_tac` or in any other way. -/
def withoutCompiler (action : IO α) : IO α := do
  let compiler ← compileDeclsRef.swap fun _ _ => pure ()
  try action finally compileDeclsRef.set compiler

def judge (imported : Environment) (request : Request) : IO Verdict := do
  let options := Options.empty |>.setBool `autoImplicit false |>.setBool `Elab.async false
  -- Tactics that search the library pass over a name that begins with an underscore.
  let source := s!"{request.preamble}\ntheorem _root_._claim{request.signature} := by sorry"
  let input := Parser.mkInputContext source "theorem"
  let state := (← IO.processCommands input {} (Command.mkState imported {} options)).commandState
  if let some error := firstError state.messages then
    return { status := "bad_statement", text := ← error.toString }
  let some claim := state.env.find? `_claim | return { status := "bad_statement", text := "It declares no theorem." }
  let context := { fileName := input.fileName, fileMap := input.fileMap, snap? := none, cancelTk? := none }
  let run := Command.liftTermElabM <| Term.withDeclName `_proved <| Term.withLevelNames claim.levelParams <|
    proveOrExplain request claim
  withoutCompiler <| (run context).run' { state with messages := {}, infoState := { enabled := false } }
    |>.toIO fun _ => .userError "the checker was interrupted"

/-- One line of JSON for another. -/
def answer (imported : Environment) (line : String) : IO String := do
  let request : Request ← IO.ofExcept (Json.parse line >>= fromJson?)
  let (_printed, verdict) ← IO.FS.withIsolatedStreams (judge imported request)
  return (toJson { verdict with text := (verdict.text.take request.maxChars).toString }).compress

end RagenChecker

open Lean in
/-- Imports the modules that are its arguments, and answers until its input ends. -/
public unsafe def main (modules : List String) : IO Unit := do
  enableInitializersExecution
  let imports := ("Init" :: modules).toArray.map fun name => { module := name.toName }
  let imported ← importModules imports {} (leakEnv := true) (loadExts := true)
  let (stdin, stdout) := (← IO.getStdin, ← IO.getStdout)
  repeat
    let line ← stdin.getLine
    if line.isEmpty then break
    stdout.putStrLn (← RagenChecker.answer imported line)
    stdout.flush
