{% macro materialization_target_table(relation) %}{% endmacro %}
