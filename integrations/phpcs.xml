<?xml version="1.0"?>
<ruleset name="Roost">
    <file>paymenter</file>
    <file>../tests/system/paymenter</file>
    <arg name="extensions" value="php"/>
    <rule ref="PSR12"/>
    <rule ref="Generic.PHP.Syntax"/>
    <rule ref="Generic.PHP.RequireStrictTypes"/>
    <!-- The tests' stand-ins keep many small classes to a file. -->
    <rule ref="PSR1.Classes.ClassDeclaration.MultipleClasses">
        <exclude-pattern>*/tests/*</exclude-pattern>
    </rule>
    <rule ref="PSR1.Files.SideEffects">
        <exclude-pattern>*/tests/*</exclude-pattern>
    </rule>
</ruleset>
